#pragma once

#include "ir/graph.h"
#include "rewrite/journal.h"

namespace plumb::plan {

/// Turns each product whose precision is fp16x3 or bf16x3 into one of half operands that is three
/// times as long: with x = xh + xl and w = wh + wl, it sums xl wh + xh wl + xh wh. What would not
/// gain by that, or might not fit the half type, stays fp32.
void split_products(ir::Graph& graph, Precision precision, rewrite::Journal& journal);

}  // namespace plumb::plan
