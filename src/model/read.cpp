#include <algorithm>
#include <charconv>
#include <tuple>
#include <unordered_map>

#include "core/fail.h"
#include "model/edit.h"
#include "model/fields.h"
#include "model/identify.h"
#include "model/limits.h"
#include "model/read_tensor.h"
#include "model/serialize.h"

namespace plumb::model {
namespace {

using Opsets = std::map<std::string, int>;
using Attributes = decltype(Node::attributes);

/// A local function. Its body stays unread until a call gives its names and attributes a meaning.
struct Function {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string_view> nodes;
  std::vector<std::string_view> defaults;
  Opsets opsets;
  int64_t bytes = 0;
};

/// The call whose body is being read; the main graph has an empty one.
struct Call {
  std::string prefix;
  std::unordered_map<std::string, std::string> arguments;
  Attributes attributes;
  Opsets opsets;

  std::string rename(const std::string& name) const {
    const auto found = arguments.find(name);
    if (found != arguments.end()) return found->second;
    return name.empty() ? name : prefix + name;
  }
};

std::string domain_name(std::string_view domain) {
  return std::string(domain == "ai.onnx" ? "" : domain);
}

void read_opset(std::string_view message, Opsets& opsets) {
  std::string domain;
  int64_t version = 0;
  for (Fields field(message); field.next();) {
    if (field.tag() == wire::opset::Domain) domain = domain_name(field.view());
    if (field.tag() == wire::opset::Version) version = field.integer();
  }
  opsets[domain] = static_cast<int>(std::clamp<int64_t>(version, 0, INT32_MAX));
}

void read_shape(std::string_view message, ValueInfo& info) {
  std::vector<Dim>& dims = info.shape.emplace();
  for (Fields shape(message); shape.next();) {
    if (shape.tag() != wire::kOnlyField) continue;
    if (dims.size() == limits::kRank) {
      fail<ModelError>("'{}' has more dimensions than the limit of {}", info.name, limits::kRank);
    }
    Dim& dim = dims.emplace_back();
    for (Fields field(shape.view()); field.next();) {
      if (field.tag() == wire::dim::Value) dim.value = std::max<int64_t>(field.integer(), -1);
      if (field.tag() == wire::dim::Name) dim.name = field.text();
    }
  }
}

void read_tensor_type(std::string_view message, ValueInfo& info) {
  for (Fields field(message); field.next();) {
    if (field.tag() == wire::tensor_type::Shape) read_shape(field.view(), info);
    if (field.tag() != wire::tensor_type::Element) continue;
    const int64_t code = field.integer();
    info.dtype = dtype_from_onnx(code);
    if (!info.dtype && code != 0) info.unsupported = onnx_type_name(code);
  }
}

void read_type(std::string_view message, ValueInfo& info) {
  for (Fields field(message); field.next();) {
    switch (field.tag()) {
      case wire::type::Tensor: read_tensor_type(field.view(), info); break;
      case wire::type::Map: info.unsupported = "map"; break;
      case wire::type::Sparse: info.unsupported = "sparse tensor"; break;
      case wire::type::Optional: info.unsupported = "optional"; break;
      case wire::type::Sequence:
        if (std::exchange(info.is_sequence, true)) {
          info.unsupported = "sequence of sequences";
          break;
        }
        for (Fields element(field.view()); element.next();) {
          if (element.tag() == wire::kOnlyField) read_type(element.view(), info);
        }
        break;
      default: break;
    }
  }
}

ValueInfo read_value_info(std::string_view message, const Call& call) {
  ValueInfo info;
  for (Fields field(message); field.next();) {
    if (field.tag() == wire::value::Name) info.name = call.rename(field.text());
    if (field.tag() == wire::value::Type) read_type(field.view(), info);
  }
  return info;
}

/// What an attribute of this kind holds when the file gives no value.
Attribute empty_attribute(int64_t kind) {
  switch (kind) {
    case wire::kind::Float: return 0.0F;
    case wire::kind::Int: return int64_t{0};
    case wire::kind::String: return std::string();
    case wire::kind::Floats: return std::vector<float>();
    case wire::kind::Ints: return std::vector<int64_t>();
    case wire::kind::Strings: return std::vector<std::string>();
    default: return Unsupported{fmt::format("attribute type {}", kind)};
  }
}

template <class T>
std::vector<T>& list_in(std::optional<Attribute>& value) {
  if (!value || !std::holds_alternative<std::vector<T>>(*value)) value = std::vector<T>();
  return std::get<std::vector<T>>(*value);
}

Attribute to_attribute(const NamedTensor& tensor) {
  return std::visit([](const auto& value) { return Attribute(value); }, tensor.value);
}

void read_metadata(Fields& field, Node& node) {
  const auto [key, value] = field.entry();
  if (key == wire::kLabelKey) node.label = value;
  if (key == wire::kOpsetKey)
    std::from_chars(value.data(), value.data() + value.size(), node.opset);
}

class Reader {
 public:
  Reader(const Bytes& file, const ExternalFiles& external) : tensors_(file, external) {}

  /// Nothing if the message is well formed but is not a model.
  std::optional<Model> model(std::string_view message) {
    Model model;
    std::optional<std::string_view> main;
    for (Fields field(message); field.next();) {
      switch (field.tag()) {
        case wire::model::IrVersion: model.ir_version = field.integer(); break;
        case wire::model::Producer: model.producer = field.text(); break;
        case wire::model::ProducerVersion: model.producer_version = field.text(); break;
        case wire::model::Domain: model.domain = field.text(); break;
        case wire::model::Version: model.version = field.integer(); break;
        case wire::model::Description: model.description = field.text(); break;
        case wire::model::Metadata: metadata(field, model); break;
        case wire::model::Graph: main = field.view(); break;
        case wire::model::Opset: read_opset(field.view(), model.opsets); break;
        case wire::model::Function: function(field.view()); break;
        default: break;
      }
    }
    if (!main) return std::nullopt;
    model.graph = graph(*main, Call{.opsets = model.opsets}, 0);
    if (model.ir_version >= wire::kOptionalInputsVersion) {
      std::ranges::copy_if(
          model.graph.inputs, std::back_inserter(model.graph.optional_inputs),
          [&](const ValueInfo& input) { return model.graph.initializers.contains(input.name); });
    }
    return model;
  }

 private:
  void metadata(Fields& field, Model& model) {
    count_entry();
    const auto [key, value] = field.entry();
    model.metadata[std::string(key)] = value;
  }

  void function(std::string_view message) {
    Function function{.bytes = std::ssize(message)};
    std::string domain, name, overload;
    for (Fields field(message); field.next(); count_entry()) {
      switch (field.tag()) {
        case wire::function::Name: name = field.text(); break;
        case wire::function::Domain: domain = domain_name(field.view()); break;
        case wire::function::Overload: overload = field.text(); break;
        case wire::function::Input: function.inputs.push_back(field.text()); break;
        case wire::function::Output: function.outputs.push_back(field.text()); break;
        case wire::function::Node: function.nodes.push_back(field.view()); break;
        case wire::function::Default: function.defaults.push_back(field.view()); break;
        case wire::function::Opset: read_opset(field.view(), function.opsets); break;
        default: break;
      }
    }
    functions_[{domain, name, overload}] = std::move(function);
  }

  Graph graph(std::string_view message, const Call& call, int depth) {
    Graph graph;
    for (Fields field(message); field.next(); count_entry()) {
      switch (field.tag()) {
        case wire::graph::Name: graph.name = field.text(); break;
        case wire::graph::Description: graph.description = field.text(); break;
        case wire::graph::Node: node(field.view(), call, depth, graph.nodes); break;
        case wire::graph::Input: graph.inputs.push_back(value_info(field.view(), call)); break;
        case wire::graph::Output: graph.outputs.push_back(value_info(field.view(), call)); break;
        case wire::graph::Initializer:
          initializer(tensors_.dense(field.view(), true), call, graph);
          break;
        case wire::graph::Sparse: initializer(tensors_.sparse(field.view()), call, graph); break;
        default: break;
      }
    }
    return graph;
  }

  ValueInfo value_info(std::string_view message, const Call& call) {
    // A declaration weighs as much as several names.
    count_entry(4);
    tensors_.expand(std::ssize(call.prefix));
    return read_value_info(message, call);
  }

  void initializer(const NamedTensor& tensor, const Call& call, Graph& graph) {
    const std::string name = renamed(tensor.name, call);
    if (graph.initializers.contains(name)) {
      fail<ModelError>("there are two initializers named '{}'", name);
    }
    std::visit(
        Overloaded{[&](const Tensor& value) { graph.initializers[name] = value; },
                   [&](const Unsupported& type) { graph.unsupported_initializers[name] = type; }},
        tensor.value);
  }

  void node(std::string_view message, const Call& call, int depth, std::vector<Node>& nodes) {
    if (depth > limits::kNesting) {
      fail<ModelError>("its subgraphs and function calls nest deeper than the limit of {}",
                       limits::kNesting);
    }
    if (++node_count_ > limits::kNodes) {
      fail<ModelError>("it has more nodes than the limit of {}", limits::kNodes);
    }
    Node node;
    std::string overload;
    for (Fields field(message); field.next(); count_entry()) {
      switch (field.tag()) {
        case wire::node::Input: node.inputs.push_back(renamed(field.text(), call)); break;
        case wire::node::Output: node.outputs.push_back(renamed(field.text(), call)); break;
        case wire::node::Name: node.name = field.text(); break;
        case wire::node::OpType: node.op_type = field.text(); break;
        case wire::node::Domain: node.domain = domain_name(field.view()); break;
        case wire::node::Overload: overload = field.text(); break;
        case wire::node::Attribute: attribute(field.view(), call, depth, node.attributes); break;
        case wire::node::Metadata: read_metadata(field, node); break;
        default: break;
      }
    }
    if (!node.name.empty()) node.name.insert(0, call.prefix);
    tensors_.expand(std::ssize(call.prefix));
    if (const auto callee = functions_.find({node.domain, node.op_type, overload});
        callee != functions_.end()) {
      return inline_call(node, callee->second, call, depth, nodes);
    }
    if (const auto opset = call.opsets.find(node.domain);
        node.opset == 0 && opset != call.opsets.end()) {
      node.opset = opset->second;
    }
    if (auto sparse = node.attributes.find("sparse_value");
        sparse != node.attributes.end() && node.op_type == "Constant") {
      node.attributes = {{"value", sparse->second}};
    }
    nodes.push_back(std::move(node));
  }

  void attribute(std::string_view message, const Call& call, int depth, Attributes& attributes) {
    std::string name, reference;
    int64_t kind = 0;
    std::optional<Attribute> value;
    for (Fields field(message); field.next();) {
      switch (field.tag()) {
        case wire::attribute::Name: name = field.text(); break;
        case wire::attribute::Type: kind = field.integer(); break;
        case wire::attribute::Reference: reference = field.text(); break;
        case wire::attribute::Float: value = field.real(); break;
        case wire::attribute::Int: value = field.integer(); break;
        case wire::attribute::String: value = field.text(); break;
        case wire::attribute::Tensor: value = to_attribute(tensors_.dense(field.view())); break;
        case wire::attribute::Sparse: value = to_attribute(tensors_.sparse(field.view())); break;
        case wire::attribute::Floats: field.append_to(list_in<float>(value)); break;
        case wire::attribute::Ints: field.append_to(list_in<int64_t>(value)); break;
        case wire::attribute::Strings:
          count_entry();
          list_in<std::string>(value).push_back(field.text());
          break;
        case wire::attribute::Graph:
          value = std::make_shared<const Graph>(graph(field.view(), call, depth + 1));
          break;
        default: break;
      }
    }
    if (reference.empty()) {
      attributes[name] = value ? std::move(*value) : empty_attribute(kind);
    } else if (const auto given = call.attributes.find(reference); given != call.attributes.end()) {
      tensors_.expand(heap_bytes(given->second));
      attributes[name] = given->second;
    }
  }

  static int64_t heap_bytes(const Attribute& attribute) {
    return std::visit(Overloaded{[](const std::vector<std::string>& list) {
                                   int64_t bytes = 0;
                                   for (const auto& text : list)
                                     bytes += sizeof(std::string) + text.size();
                                   return bytes;
                                 },
                                 []<class T>(const T& value) -> int64_t {
                                   if constexpr (requires { value.size(); }) {
                                     return value.size() * sizeof(value[0]);
                                   }
                                   return 0;
                                 }},
                      attribute);
  }

  void inline_call(const Node& site, const Function& function, const Call& caller, int depth,
                   std::vector<Node>& nodes) {
    if (site.inputs.size() > function.inputs.size() ||
        site.outputs.size() > function.outputs.size()) {
      fail<ModelError>("{} has more inputs or outputs than the function that it calls",
                       site.describe());
    }
    tensors_.expand(function.bytes + std::ssize(caller.opsets) * 64);
    Call call{.prefix = site.name.empty() ? caller.prefix + site.op_type : site.name,
              .opsets = function.opsets};
    if (const int earlier = prefix_uses_[call.prefix]++) call.prefix += fmt::format("#{}", earlier);
    call.prefix += "::";
    call.opsets.insert(caller.opsets.begin(), caller.opsets.end());
    for (const auto message : function.defaults) attribute(message, {}, depth + 1, call.attributes);
    for (const auto& [name, value] : site.attributes) call.attributes[name] = value;
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      call.arguments[function.inputs[i]] = site.has_input(i) ? site.inputs[i] : "";
    }
    for (size_t i = 0; i < site.outputs.size(); ++i) {
      if (!site.has_output(i)) continue;
      const auto [bound, fresh] = call.arguments.emplace(function.outputs[i], site.outputs[i]);
      // The function returns an argument, or one value twice.
      if (!fresh) {
        nodes.push_back(
            {.op_type = "Identity", .inputs = {bound->second}, .outputs = {site.outputs[i]}});
      }
    }
    for (const auto message : function.nodes) node(message, call, depth + 1, nodes);
  }

  std::string renamed(const std::string& name, const Call& call) {
    std::string result = call.rename(name);
    if (!call.prefix.empty()) tensors_.expand(std::ssize(result));
    return result;
  }

  void count_entry(int weight = 1) {
    entry_count_ += weight;
    if (entry_count_ > limits::kEntries) {
      fail<ModelError>("it has more names and attributes than the limit of {}", limits::kEntries);
    }
  }

  TensorReader tensors_;
  std::map<std::tuple<std::string, std::string, std::string>, Function> functions_;
  std::unordered_map<std::string, int> prefix_uses_;
  int64_t node_count_ = 0;
  int64_t entry_count_ = 0;
};

std::string explain_unreadable(std::string_view file, bool ends_early) {
  if (auto verdict = identify(file)) return *verdict;
  // Every writer puts the IR version, a varint in field 1, first.
  if (file[0] != '\x08') return "is not an ONNX model";
  if (!ends_early) return "is damaged, or is not an ONNX model";
  return fmt::format("is cut short after {} bytes; copy or download it again", file.size());
}

}  // namespace

Model read_model(const Bytes& proto, const ExternalFiles& files, std::string origin) {
  const std::string subject = origin.empty() ? "the model" : fmt::format("'{}'", origin);
  bool ends_early = false;
  try {
    if (auto model = Reader(proto, files).model(proto.text())) {
      model->origin = std::move(origin);
      finalize(*model);
      return std::move(*model);
    }
  } catch (const protozero::end_of_buffer_exception&) {
    ends_early = true;
  } catch (const protozero::exception&) {
    ends_early = false;
  } catch (const ModelError& error) {
    fail<ModelError>("{}: {}", subject, error.what());
  } catch (const FileError& error) {
    fail<FileError>("{}: {}", subject, error.what());
  }
  fail<FileError>("{} {}", subject, explain_unreadable(proto.text(), ends_early));
}

Model read_graph(const Bytes& proto, const Bytes& weights, std::string origin) {
  return read_model(proto, [&](const std::string&) { return weights; }, std::move(origin));
}

}  // namespace plumb::model
