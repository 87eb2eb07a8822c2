#include "quantize/editor.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace plumb::quantization {

Editor::Editor(const model::Model& model) { note_names(model.graph); }

void Editor::note_names(const model::Graph& graph) {
  for (const model::ValueInfo& input : graph.inputs) names_.insert(input.name);
  for (const auto& [name, tensor] : graph.initializers) names_.insert(name);
  for (const auto& [name, type] : graph.unsupported_initializers) names_.insert(name);
  for (const model::Node& node : graph.nodes) {
    names_.insert({node.name, node.label});
    names_.insert(node.outputs.begin(), node.outputs.end());
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* inner = std::get_if<std::shared_ptr<const model::Graph>>(&attribute))
        note_names(**inner);
    }
  }
}

std::string Editor::fresh_name(const std::string& wanted) {
  std::string name = wanted;
  for (int k = 2; !names_.insert(name).second; ++k) name = fmt::format("{}_{}", wanted, k);
  return name;
}

std::string Editor::add_constant(const std::string& name, const Tensor& value) {
  return constants_.emplace(fresh_name(name), value).first->first;
}

std::string Editor::add_node(const std::string& name, std::string op_type,
                             std::vector<std::string> inputs,
                             decltype(model::Node::attributes) attributes) {
  std::string output = fresh_name(name);
  add_node({.name = output,
            .op_type = std::move(op_type),
            .inputs = std::move(inputs),
            .outputs = {output},
            .attributes = std::move(attributes)});
  return output;
}

void Editor::flush(model::Graph& graph) {
  std::ranges::move(std::exchange(nodes_, {}), std::back_inserter(graph.nodes));
  graph.initializers.merge(constants_);
}

void remove_unused(model::Graph& graph) {
  std::unordered_set<std::string> used;
  for (const model::ValueInfo& output : graph.outputs) used.insert(output.name);
  const auto is_used = [&](const std::string& name) { return used.contains(name); };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, is_used)) continue;
    for (std::string& name : model::names_read(*node)) used.insert(std::move(name));
  }
  std::erase_if(graph.nodes, [&](const model::Node& node) {
    return std::ranges::none_of(node.outputs, is_used);
  });
  std::erase_if(graph.optional_inputs, [&](const auto& input) { return !is_used(input.name); });
  std::erase_if(graph.initializers, [&](const auto& entry) { return !is_used(entry.first); });
}

}  // namespace plumb::quantization
