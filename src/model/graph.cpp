#include "model/graph.h"

#include <array>
#include <unordered_set>

#include "core/fail.h"
#include "model/wire.h"

namespace plumb::model {
namespace {

struct OnnxType {
  const char* name;
  std::optional<DType> dtype;
};

constexpr std::array<OnnxType, wire::kLastTypeCode + 1> kTypes = {{
    {"UNDEFINED"},
    {"FLOAT", DType::F32},
    {"UINT8", DType::U8},
    {"INT8", DType::I8},
    {"UINT16", DType::U16},
    {"INT16", DType::I16},
    {"INT32", DType::I32},
    {"INT64", DType::I64},
    {"STRING"},
    {"BOOL", DType::Bool},
    {"FLOAT16", DType::F16},
    {"DOUBLE", DType::F64},
    {"UINT32", DType::U32},
    {"UINT64", DType::U64},
    {"COMPLEX64"},
    {"COMPLEX128"},
    {"BFLOAT16", DType::BF16},
    {"FLOAT8E4M3FN", DType::F8E4M3FN},
    {"FLOAT8E4M3FNUZ", DType::F8E4M3FNUZ},
    {"FLOAT8E5M2", DType::F8E5M2},
    {"FLOAT8E5M2FNUZ", DType::F8E5M2FNUZ},
    {"UINT4", DType::U4},
    {"INT4", DType::I4},
    {"FLOAT4E2M1", DType::F4E2M1},
    {"FLOAT8E8M0", DType::F8E8M0},
    {"UINT2", DType::U2},
    {"INT2", DType::I2},
    {"FLOAT6E2M3"},
    {"FLOAT6E3M2"},
}};

std::string describe_kind(const Attribute& attribute) {
  constexpr std::array kKinds = {"an integer",       "a float",           "a string",
                                 "a tensor",         "a graph",           "a list of integers",
                                 "a list of floats", "a list of strings", "of another type"};
  return kKinds[attribute.index()];
}

template <class Visit>
void for_each_subgraph(const Node& node, const Visit& visit) {
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<const Graph>>(&attribute)) visit(**graph);
  }
}

void collect_nodes(const Graph& graph, std::vector<const Node*>& nodes) {
  for (const Node& node : graph.nodes) {
    nodes.push_back(&node);
    for_each_subgraph(node, [&](const Graph& inner) { collect_nodes(inner, nodes); });
  }
}

void collect_captures(const Graph& graph, std::vector<std::string>& names) {
  std::unordered_set<std::string> known;
  for (const ValueInfo& input : graph.inputs) known.insert(input.name);
  for (const auto& [name, tensor] : graph.initializers) known.insert(name);
  for (const auto& [name, type] : graph.unsupported_initializers) known.insert(name);
  for (const Node& node : graph.nodes) known.insert(node.outputs.begin(), node.outputs.end());
  const auto read = [&](const std::string& name) {
    if (known.insert(name).second) names.push_back(name);
  };
  for (const Node& node : graph.nodes) {
    for (const std::string& name : names_read(node)) read(name);
  }
  for (const ValueInfo& output : graph.outputs) read(output.name);
}

}  // namespace

std::optional<DType> dtype_from_onnx(int64_t code) {
  return code >= 0 && code <= wire::kLastTypeCode ? kTypes[code].dtype : std::nullopt;
}

int onnx_code(DType type) {
  for (int code = 0; code <= wire::kLastTypeCode; ++code) {
    if (kTypes[code].dtype == type) return code;
  }
  fail_internal("a type that ONNX lacks");
}

std::string onnx_type_name(int64_t code) {
  return code >= 0 && code <= wire::kLastTypeCode ? kTypes[code].name : fmt::format("#{}", code);
}

template <class T>
const T& Node::get(std::string_view attribute) const {
  const auto found = attributes.find(attribute);
  if (found == attributes.end()) {
    fail<ModelError>("{} lacks the attribute '{}'", describe(), attribute);
  }
  if (const T* value = std::get_if<T>(&found->second)) return *value;
  if (const auto* unsupported = std::get_if<Unsupported>(&found->second)) {
    fail<UnsupportedError>("{}: attribute '{}' has the type {}, which is not supported", describe(),
                           attribute, unsupported->type);
  }
  fail<ModelError>("{}: attribute '{}' is {} but must be {}", describe(), attribute,
                   describe_kind(found->second), describe_kind(T{}));
}

template const int64_t& Node::get(std::string_view) const;
template const float& Node::get(std::string_view) const;
template const std::string& Node::get(std::string_view) const;
template const Tensor& Node::get(std::string_view) const;
template const std::shared_ptr<const Graph>& Node::get(std::string_view) const;
template const std::vector<int64_t>& Node::get(std::string_view) const;
template const std::vector<float>& Node::get(std::string_view) const;
template const std::vector<std::string>& Node::get(std::string_view) const;

std::string Node::describe() const {
  return fmt::format("node '{}' ({}{}{})", label.empty() ? name : label, domain,
                     domain.empty() ? "" : ".", op_type);
}

std::vector<const Node*> all_nodes(const Model& model) {
  std::vector<const Node*> nodes;
  collect_nodes(model.graph, nodes);
  return nodes;
}

std::vector<std::string> names_read(const Node& node) {
  std::vector<std::string> names;
  for (const std::string& input : node.inputs) {
    if (!input.empty()) names.push_back(input);
  }
  for_each_subgraph(node, [&](const Graph& graph) { collect_captures(graph, names); });
  return names;
}

}  // namespace plumb::model
