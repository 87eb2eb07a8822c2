#pragma once

#include "import/expr.h"

namespace plumb::import {

/// Takes the iteration number and the carried values. Gives the next carried values, then values to
/// stack. It may be called several times, until the carried values' sizes are general enough.
using LoopBody = std::function<Exprs(Expr iteration, const Exprs& carried)>;

/// An ir::Loop, and its results: the last carried values, then the stacks. The body's results
/// at the positions in `joined`, which it may fill in, are concatenated along their first axis
/// instead.
Exprs repeat(Emitter& emitter, const std::optional<Size>& trips, const Exprs& initial,
             const LoopBody& body, bool conditional = false, const std::set<size_t>& joined = {});

/// Whether a size in a loop's body may change from trip to trip. The body's own symbols start at
/// `first_inner_symbol`.
bool varies_by_trip(const Size& size, int first_inner_symbol);

/// An ir::If, and its results. Those of the two regions must have equal types and ranks.
Exprs branch(Expr condition, Region yes, Region no);

}  // namespace plumb::import
