#pragma once

#include "model/graph.h"
#include "plan/program.h"
#include "plumb/state.h"

namespace plumb::runtime {

/// The pairs by their exact names, in the order of the model's inputs. Throws UsageError for one
/// that matches nothing, or whose output could not be its input.
std::vector<StatePair> resolve_state(const Model& model, const std::vector<StatePair>& pairs);

/// The positions of resolved pairs among the graph's inputs and outputs.
std::vector<plan::StateLink> link_state(const model::Graph& graph,
                                        const std::vector<StatePair>& pairs);

/// Gives each input the shape of a glob that matches it, unless it has one under its own name.
Shapes expand_globs(const model::Graph& graph, const Shapes& shapes);

}  // namespace plumb::runtime
