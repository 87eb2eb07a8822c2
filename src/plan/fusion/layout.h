#pragma once

#include <vector>

#include "ir/graph.h"
#include "rewrite/journal.h"

namespace plumb::plan {

/// The order, from slowest to fastest, in which each value's dimensions would best lie in memory.
///
/// Values keep their logical shapes, so a layout costs no node and hides no source tensor.
/// Convolutions give channels-last, and everything else follows its operands.
class Layouts {
 public:
  Layouts(const ir::Graph& graph, rewrite::Journal& journal);

  const ir::Axes& order(const ir::Value& value) const { return orders_[value.id]; }
  /// Whether the order is row-major but for dimensions of extent 1.
  bool is_row_major(const ir::Value& value) const;

 private:
  ir::Axes follow(const ir::Node& node) const;

  std::vector<ir::Axes> orders_;
};

}  // namespace plumb::plan
