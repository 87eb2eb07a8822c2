#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "plumb/tensor.h"

/// The ONNX graph as written. Once read, a model is normalised and valid in structure: local
/// functions are inlined, nodes are in dependency order, every name is defined once before its use,
/// sparse initializers are dense, and an initializer is not also among the required inputs.
namespace plumb::model {

struct Graph;
struct CustomBinding;

/// The DType of a TensorProto.DataType, if Plumb has it.
std::optional<DType> dtype_from_onnx(int64_t code);
int onnx_code(DType type);
/// "FLOAT8E4M3FN", for messages.
std::string onnx_type_name(int64_t code);

struct Dim {
  int64_t value = -1;  ///< Negative if dynamic.
  std::string name;    ///< May be empty, an expression, or false.
};

struct ValueInfo {
  std::string name;
  std::optional<DType> dtype;             ///< Of the elements, if it is a sequence.
  std::optional<std::vector<Dim>> shape;  ///< Absent if even the rank is unknown.
  bool is_sequence = false;
  std::string unsupported;  ///< If not empty, the type that Plumb lacks: "STRING", "map".
};

/// An attribute or initializer of a type that Plumb lacks. Using it is what gets refused.
struct Unsupported {
  std::string type;
};

using Attribute =
    std::variant<int64_t, float, std::string, Tensor, std::shared_ptr<const Graph>,
                 std::vector<int64_t>, std::vector<float>, std::vector<std::string>, Unsupported>;

/// Counts through all of a model's nodes in file order, each before those of its subgraphs.
using NodeId = int32_t;

struct Node {
  std::string name;
  std::string op_type;
  std::string domain;               ///< Empty for standard operators.
  std::vector<std::string> inputs;  ///< An omitted optional one is empty.
  std::vector<std::string> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;

  int opset = 0;  ///< The version of `domain` that applies to this node.
  NodeId id = -1;
  /// Unique in the model: the name, or "Conv#12" where that is empty or repeated.
  std::string label;
  /// Set if the user has supplied the operator.
  std::shared_ptr<const CustomBinding> custom;
  /// No output of its graph depends on it, so it need not be supported.
  bool dead = false;

  bool has_input(size_t index) const { return index < inputs.size() && !inputs[index].empty(); }
  bool has_output(size_t index) const { return index < outputs.size() && !outputs[index].empty(); }
  bool has(std::string_view attribute) const { return attributes.contains(attribute); }

  /// T is one of Attribute's types. Throws ModelError if the attribute is missing or has another.
  template <class T>
  const T& get(std::string_view attribute) const;
  template <class T>
  T get(std::string_view attribute, T fallback) const {
    if (has(attribute)) return get<T>(attribute);
    return fallback;
  }

  /// "node 'conv1' (Conv)", for messages.
  std::string describe() const;
};

struct Graph {
  std::string name;
  std::vector<Node> nodes;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::map<std::string, Tensor> initializers;  ///< Memory-mapped; see core/align.h.
  std::map<std::string, Unsupported> unsupported_initializers;
  /// Of the main graph: the initializers that a caller may replace.
  std::vector<ValueInfo> optional_inputs;
  std::string description;
};

struct Model {
  Graph graph;
  std::map<std::string, int> opsets;  ///< By domain.
  int64_t ir_version = 0;
  std::string producer;
  std::string origin;  ///< The path that it was read from, for messages.
  std::string producer_version;
  std::string domain;
  std::string description;
  int64_t version = 0;
  std::map<std::string, std::string> metadata;
};

/// Every node, subgraphs' too, by id.
std::vector<const Node*> all_nodes(const Model& model);

/// The names that a node reads: its inputs, and what its subgraphs take from outside.
std::vector<std::string> names_read(const Node& node);

}  // namespace plumb::model
