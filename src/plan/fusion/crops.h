#pragma once

#include "ir/graph.h"
#include "rewrite/journal.h"

namespace plumb::plan {

/// A transposed convolution ends with a crop of a few pixels, which would keep its bias and its
/// activation out of its epilogue. This moves the crop after them, where it is only a view.
void put_off_crops(ir::Graph& graph, rewrite::Journal& journal);

}  // namespace plumb::plan
