#pragma once

#include "ir/graph.h"
#include "rewrite/journal.h"
#include "rewrite/target.h"

namespace plumb::plan {

/// Rearranges a graph and its regions, changing no value, so that one pass in order fuses it well.
void prepare(ir::Graph& graph, const rewrite::Target& target, rewrite::Journal& journal);

}  // namespace plumb::plan
