#pragma once

#include "ir/graph.h"

namespace plumb::rewrite::test {

/// Runs a graph in float64. Composites are computed from their definitions, element by element, and
/// share nothing with their decompositions.
std::vector<Tensor> interpret(const ir::Graph& graph, const std::vector<Tensor>& inputs,
                              const Bindings& symbols);

}  // namespace plumb::rewrite::test
