#pragma once

#include "ir/ops.h"

/// Pieces of the shape rules that rewrites and the planner need too.
namespace plumb::ir {

/// The dims that both broadcast to. Throws ModelError if there are none.
Dims broadcast_dims(const Dims& a, const Dims& b);
bool broadcasts_to(const Dims& from, const Dims& to);

/// How many places a window takes along spatial axis `axis`, which has `extent` elements.
Size window_positions(const Window& window, int axis, const Size& extent);

/// Every size among the operator's attributes.
Dims sizes_of(const Op& op);

}  // namespace plumb::ir
