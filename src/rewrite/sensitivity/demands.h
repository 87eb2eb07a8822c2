#pragma once

#include "rewrite/sensitivity/flow.h"

/// The uses of a value that turn a small error in it into a large one.
namespace plumb::rewrite {

struct Demand {
  Value* value;
  ir::Sensitivity mark;
};

/// What the node's own work asks of the values before it.
void add_demands(const Node& node, std::vector<Demand>& demands);

/// Whether the node's result is not small just because an operand is, as in exp(x) or x + 1.
bool hides_underflow(const Node& node);

}  // namespace plumb::rewrite
