#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plumb/custom_operator.h"
#include "plumb/model.h"

namespace plumb {

namespace model {
struct Graph;
}

/// Defines a model in code. Its operators and their attributes are ONNX's, and the result is a
/// source graph like any other, so every accuracy tool applies to it.
///
///   Network network;
///   auto x = network.input("x", DType::F32, {-1, 3, 32, 32});
///   auto conv = network.add("Conv", {x, network.constant(weights)}, {{"strides", Shape{2, 2}}});
///   network.output(network.add("Relu", {conv}), "y");
///   Engine engine = build(network.model());
class PLUMB_API Network {
 public:
  /// A tensor of the graph. Value{} stands for an optional input that is left out.
  struct Value {
    std::string name;
  };
  using Attributes = CustomOperator::Attributes;

  struct Node {
    std::string name;
    std::string op_type;
    std::vector<Value> inputs;
    std::vector<Value> outputs;
  };

  /// A branch of If, or the body of Loop or Scan, from end_subgraph().
  struct Subgraph {
    std::shared_ptr<const model::Graph> graph;
  };

  /// The operator set that added nodes follow.
  static constexpr int kOpset = 21;

  Network();
  /// Starts from a model, to extend it or to change its inputs' shapes or its outputs.
  explicit Network(const Model& model);
  Network(const Network& other);
  Network& operator=(const Network& other);
  ~Network();

  /// A size of -1 is dynamic; dynamic sizes with the same name in `dim_names` are equal. Declaring
  /// an input again replaces its type and shape.
  Value input(const std::string& name, DType dtype, const Shape& shape,
              const std::vector<std::string>& dim_names = {});

  /// Shares the tensor's elements.
  Value constant(const Tensor& tensor, const std::string& name = "");

  /// Adds a node; "my.domain::Op" is a custom operator. `name`, which is made up if empty, names
  /// both the node and its output in reports, taps and node precisions.
  Value add(const std::string& op_type, const std::vector<Value>& inputs,
            const Attributes& attributes = {}, const std::string& name = "");
  /// The same for a node with several outputs, which are named NAME:0, NAME:1 and so on.
  std::vector<Value> add_many(const std::string& op_type, const std::vector<Value>& inputs,
                              int output_count, const Attributes& attributes = {},
                              const std::string& name = "");

  /// Until end_subgraph(), the inputs, nodes and outputs that are added belong to a subgraph. Its
  /// nodes may read any earlier value of the graphs around it. Subgraphs can nest.
  void begin_subgraph();
  Subgraph end_subgraph();
  /// Gives the node that was added last a subgraph as an attribute, such as Loop's "body".
  void attach_subgraph(const std::string& attribute, const Subgraph& subgraph);

  /// Gives an input of the network another name.
  Value rename_input(const Value& input, const std::string& name);

  /// Makes the value an output, under its own name if `name` is empty.
  void output(const Value& value, const std::string& name = "");
  void clear_outputs();

  /// The inferred type and shape. Throws ModelError if the nodes that it needs do not fit together.
  TensorInfo describe(const Value& value) const;
  std::vector<Node> nodes() const;
  /// Throws what build() would for a node that is unsupported or whose operands do not fit.
  void validate() const;

  /// The graph so far, validated.
  Model model() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace plumb
