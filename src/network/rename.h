#pragma once

#include <string>

#include "model/graph.h"

namespace plumb::network {

/// Makes the graph's nodes, and their subgraphs, read and write `to` where they had `from`. The
/// graph's own inputs, outputs and initializers stay as they are.
void rename_in_nodes(model::Graph& graph, const std::string& from, const std::string& to);

/// Whether an input, an initializer or a node of this graph itself gives the name.
bool defines(const model::Graph& graph, const std::string& name);

}  // namespace plumb::network
