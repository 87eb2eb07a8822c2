#include "network/rename.h"

#include <algorithm>

namespace plumb::network {

bool defines(const model::Graph& graph, const std::string& name) {
  const auto writes = [&](const model::Node& node) {
    return std::ranges::count(node.outputs, name) > 0;
  };
  return graph.initializers.contains(name) ||
         std::ranges::count(graph.inputs, name, &model::ValueInfo::name) > 0 ||
         std::ranges::any_of(graph.nodes, writes);
}

void rename_in_nodes(model::Graph& graph, const std::string& from, const std::string& to) {
  for (model::Node& node : graph.nodes) {
    std::ranges::replace(node.inputs, from, to);
    std::ranges::replace(node.outputs, from, to);
    for (auto& [name, attribute] : node.attributes) {
      auto* subgraph = std::get_if<std::shared_ptr<const model::Graph>>(&attribute);
      if (!subgraph || defines(**subgraph, from)) continue;
      auto copy = std::make_shared<model::Graph>(**subgraph);
      rename_in_nodes(*copy, from, to);
      for (model::ValueInfo& output : copy->outputs) {
        if (output.name == from) output.name = to;
      }
      *subgraph = std::move(copy);
    }
  }
}

}  // namespace plumb::network
