#pragma once

#include <unordered_map>
#include <vector>

#include "rewrite/match.h"

namespace plumb::rewrite {

/// A graph and all its regions as one flow of values.
class Flow {
 public:
  explicit Flow(ir::Graph& graph) { add(graph); }

  /// Each after those that it reads, but for what a loop carries round.
  const Nodes& nodes() const { return nodes_; }
  /// What the value is made from: its producer's operands, or what becomes it at a region's border.
  const Values& sources_of(const Value* value) const;
  bool has_loops() const { return has_loops_; }

 private:
  void add(ir::Graph& graph);
  void link(const Node& node, const ir::Graph& region);

  Nodes nodes_;
  std::unordered_map<const Value*, Values> across_borders_;
  bool has_loops_ = false;
};

/// A convolution, a matrix product or attention.
bool is_matrix_work(const Node& node);

/// Whether a convolution or a product sums at most 16 terms, or filters each channel by itself.
bool sums_few_terms(const Node& node);

/// Whether the node is a network's layer: matrix work whose long sums of learned weights no two
/// runtimes round alike. A short product, one that mixes a list of points, and one with a matrix of
/// whole numbers, or of shares, which picks, counts or averages, are ordinary arithmetic.
bool is_layer(const Node& node);

/// A product of a matrix with a list of points, each of at most four coordinates.
bool mixes_points(const Node& node);

/// Whether each element of the node's result is an element of an operand.
bool moves_elements(const Node& node);

/// The largest magnitude in a float constant that holds whole numbers alone.
std::optional<double> largest_whole_number(const Value* value);

}  // namespace plumb::rewrite
