#pragma once

#include <list>
#include <memory>
#include <string>
#include <vector>

#include "ir/ops.h"

namespace plumb::ir {

class Graph;
struct Node;

/// The ids of source nodes (model::NodeId): sorted, each once.
using Sources = std::vector<int32_t>;
Sources merged(const Sources& a, const Sources& b);

/// Why a small error in a float value would make a large one in the results. Of two reasons, the
/// later counts. From Integers on, the value is computed as the model writes it.
enum class Sensitivity : uint8_t {
  None,
  LayerResult,  ///< Its layer may take narrow operands, but the value itself is stored as declared.
  Data,         ///< It is made from inputs by no layer. It stays as declared, but may be regrouped.
  Logarithm,    ///< It leads to a logarithm, which magnifies underflow. Likewise.
  Integers,     ///< It is made from integers.
  Signal,       ///< It leads to a spectral transform, or comes from one.
  Angle,        ///< It leads to a sine or a cosine.
  Jump,         ///< It leads to a whole number, a comparison or a position.
  Transform,    ///< It is the product that carries out a spectral transform.
};

struct Value {
  int id = 0;  ///< Unique in its graph, and less than Graph::value_count().
  Type type;
  Node* producer = nullptr;
  std::vector<Node*> users;  ///< One entry per use. Being a result of the graph is not a use.
  /// The tensors of the source's main graph that this equals, element for element.
  std::vector<std::string> names;
  /// Those that it would equal as codes of the other sign: U8 for I8, or I8 for U8, 128 apart.
  std::vector<std::string> names_with_other_sign;
  Sensitivity sensitivity = Sensitivity::None;

  DType dtype() const { return type.dtype; }
  const Dims& dims() const { return type.dims; }
  int rank() const { return static_cast<int>(type.dims.size()); }
  Size count() const { return product(type.dims); }
  /// Null unless a Literal gives it.
  const Constant* constant() const;
};

struct Node {
  int id = 0;  ///< Unique in its graph, and less than Graph::node_count(). Says nothing of order.
  Op op;
  std::vector<Value*> inputs;
  std::vector<Value*> outputs;
  std::vector<std::unique_ptr<Graph>> regions;
  Sources sources;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  template <class T>
  bool is() const {
    return std::holds_alternative<T>(op);
  }
  Value* output() const { return outputs.front(); }
};

/// SSA nodes in an order in which they can run. Nodes and values never move in memory.
class Graph {
 public:
  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  const std::list<Node>& nodes() const { return nodes_; }
  std::list<Node>& nodes() { return nodes_; }
  const std::vector<Value*>& parameters() const { return parameters_; }
  const std::vector<Value*>& results() const { return results_; }
  int node_count() const;
  int value_count() const;

  Value* add_parameter(Type type);
  void add_result(Value* value);
  bool is_result(const Value* value) const;
  /// Whether `a` comes before `b`, in constant time.
  bool precedes(const Node* a, const Node* b) const;

  /// Applies the shape rule and adds the node before `before`, or at the end if that is null.
  Node* insert(Node* before, Op op, std::vector<Value*> inputs, Sources sources,
               std::vector<std::unique_ptr<Graph>> regions = {});
  /// Redirects every use of `from`, results too, to `to`, which also takes its names and its
  /// sensitivity.
  void replace(Value* from, Value* to);
  /// The node's outputs must be unused.
  void erase(Node* node);

 private:
  struct Storage;
  std::list<Node> nodes_;
  std::vector<Value*> parameters_;
  std::vector<Value*> results_;
  std::unique_ptr<Storage> storage_;
};

/// Throws InternalError if order, types, uses or regions are inconsistent.
void verify(const Graph& graph);

/// One line per node: "%3 = conv(%0, %1) {strides=[2, 2]} : fp32[batch, 64, 112, 112]".
std::string print(const Graph& graph);

}  // namespace plumb::ir
