#pragma once

#include <optional>
#include <unordered_set>

#include "plumb/monitor.h"
#include "reference/call.h"

namespace plumb::reference {

/// A node's result that has not been computed.
struct Deferred {
  const model::Node* node;
  Values operands;
  Shape shape;
  Tensor first_row;
};

/// How many rows of attention scores to hold at a time, where each row has `keys` elements.
int64_t rows_per_block(int64_t keys);

/// Evaluates attention that is written out (MatMul, scaling and masks, Softmax, MatMul) a block of
/// rows at a time, since the scores grow with the square of the length.
///
/// Large scores are not computed at their node. Their Value is *deferred*: it holds the node and
/// its operands. So are the results of the nodes that follow, up to the product with the values,
/// which then runs the whole chain on each block. The operators are the usual ones.
class ScoreBlocks {
 public:
  /// Runs a node on one block of each operand. `shapes` are those of the whole operands.
  using RunNode =
      std::function<Value(const model::Node&, Values operands, const std::vector<Shape>& shapes)>;

  ScoreBlocks(const model::Model& model, RunNode run_node, int threads, const Monitor& monitor);

  /// The node's one result, perhaps deferred, if the node belongs to such a chain. If not, nothing,
  /// and no operand is left deferred.
  std::optional<Value> evaluate(const model::Node& node, Values& operands) const;

 private:
  Value defer(const model::Node& node, const Values& operands, const Shape& shape) const;
  Value whole(const Value& value) const;
  void find_chains(const model::Graph& graph);

  RunNode run_node_;
  int threads_;
  const Monitor& monitor_;
  std::unordered_set<const model::Node*> links_;   ///< Only the chain reads their results.
  std::unordered_set<const model::Node*> starts_;  ///< The products that begin a chain.
};

}  // namespace plumb::reference
