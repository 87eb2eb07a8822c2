#include <algorithm>
#include <unordered_set>
#include <utility>

#include "core/fail.h"
#include "model/edit.h"

namespace plumb::model {

Model extract(const Model& model, const std::vector<ValueInfo>& inputs,
              const std::vector<std::string>& outputs) {
  const Graph& whole = model.graph;
  std::unordered_set<std::string> given;
  for (const ValueInfo& input : inputs) given.insert(input.name);

  Model result{.opsets = model.opsets,
               .ir_version = model.ir_version,
               .producer = model.producer,
               .origin = model.origin,
               .producer_version = model.producer_version,
               .domain = model.domain,
               .description = model.description,
               .version = model.version,
               .metadata = model.metadata};
  Graph& part = result.graph;
  part.name = whole.name;
  part.description = whole.description;
  part.optional_inputs = whole.optional_inputs;

  // Walking backwards, `wanted` holds the names that are read and not yet accounted for.
  std::unordered_set<std::string> wanted(outputs.begin(), outputs.end());
  for (auto node = whole.nodes.rbegin(); node != whole.nodes.rend(); ++node) {
    bool needed = false;
    for (const std::string& name : node->outputs) {
      if (!given.contains(name) && wanted.erase(name) > 0) needed = true;
    }
    if (!needed) continue;
    for (std::string& name : names_read(*node)) wanted.insert(std::move(name));
    for (std::string& name : part.nodes.emplace_back(*node).outputs) {
      if (given.contains(name)) name += "::replaced";
    }
  }
  std::ranges::reverse(part.nodes);

  for (const auto* candidates : {&inputs, &whole.inputs}) {
    for (const ValueInfo& input : *candidates) {
      if (wanted.erase(input.name) > 0) part.inputs.push_back(input);
    }
  }
  for (const std::string& name : wanted) {
    if (const auto tensor = whole.initializers.find(name); tensor != whole.initializers.end()) {
      part.initializers.insert(*tensor);
    } else if (const auto type = whole.unsupported_initializers.find(name);
               type != whole.unsupported_initializers.end()) {
      part.unsupported_initializers.insert(*type);
    } else {
      fail<UsageError>("the model has no tensor named '{}'", name);
    }
  }
  for (const std::string& name : outputs) {
    const auto declared = std::ranges::find(whole.outputs, name, &ValueInfo::name);
    part.outputs.push_back(declared == whole.outputs.end() ? ValueInfo{name} : *declared);
  }
  finalize(result);
  return result;
}

Model with_inputs(Model model, const Tensors& given) {
  Graph& graph = model.graph;
  for (ValueInfo& input : std::exchange(graph.optional_inputs, {})) {
    const bool replaced = given.contains(input.name);
    if (replaced) graph.initializers.erase(input.name);
    (replaced ? graph.inputs : graph.optional_inputs).push_back(std::move(input));
  }
  return model;
}

ValueInfo declare(std::string name, DType dtype, const Shape& shape) {
  ValueInfo info{std::move(name), dtype, std::vector<Dim>()};
  for (const int64_t extent : shape) info.shape->push_back({extent});
  return info;
}

}  // namespace plumb::model
