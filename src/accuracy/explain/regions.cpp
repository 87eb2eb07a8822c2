#include "accuracy/explain/regions.h"

#include <algorithm>

#include "model/edit.h"

namespace plumb::accuracy {

Regions::Regions(const Judge& judge) : judge_(judge) {
  const std::vector<model::Node>& nodes = judge.model().graph.nodes;
  for (size_t k = 0; k < nodes.size(); ++k) {
    for (const std::string& name : nodes[k].outputs) {
      if (!name.empty()) producers_[name] = k;
    }
  }
}

model::Model Regions::surroundings(const Tensors& known, const std::vector<std::string>& outputs,
                                   Names& read) const {
  const model::Model& whole = judge_.model();
  model::Model near{
      {.name = whole.graph.name}, whole.opsets, whole.ir_version, whole.producer, whole.origin};
  std::set<size_t> needed;
  for (std::vector<std::string> pending = outputs; !pending.empty();) {
    const std::string name = std::move(pending.back());
    pending.pop_back();
    if (!read.insert(name).second || known.contains(name)) continue;
    const auto producer = producers_.find(name);
    if (producer != producers_.end() && needed.insert(producer->second).second) {
      for (std::string& next : model::names_read(whole.graph.nodes[producer->second]))
        pending.push_back(std::move(next));
    } else if (const auto weight = whole.graph.initializers.find(name);
               weight != whole.graph.initializers.end()) {
      near.graph.initializers.insert(*weight);
    }
  }
  for (const size_t k : needed)
    near.graph.nodes.push_back(without_unread_parts(whole.graph.nodes[k], read));
  const auto is_read = [&](const model::ValueInfo& info) { return read.contains(info.name); };
  for (const auto list :
       {&model::Graph::inputs, &model::Graph::optional_inputs, &model::Graph::outputs})
    std::ranges::copy_if(whole.graph.*list, std::back_inserter(near.graph.*list), is_read);
  near.graph.unsupported_initializers = whole.graph.unsupported_initializers;
  return near;
}

// Each run of a wide Split's parts that the region does not read becomes one part.
model::Node Regions::without_unread_parts(const model::Node& split, const Names& read) const {
  constexpr size_t kFewParts = 8;
  if (split.op_type != "Split" || !split.domain.empty() || split.outputs.size() <= kFewParts)
    return split;
  const auto axis = split.get<int64_t>("axis", 0);
  model::Node fewer = split;
  fewer.outputs.clear();
  std::vector<int64_t> lengths;
  for (const std::string& name : split.outputs) {
    const auto facts = judge_.survey().find(name);
    if (facts == judge_.survey().end()) return split;
    if (lengths.empty() || read.contains(name) || read.contains(fewer.outputs.back())) {
      fewer.outputs.push_back(name);
      lengths.push_back(0);
    }
    const Shape& shape = facts->second.shape;
    lengths.back() += shape.at(axis < 0 ? axis + std::ssize(shape) : axis);
  }
  // Lengths that the run computes stay as they are, since they may be what is wrong.
  if (split.has_input(1) && !judge_.model().graph.initializers.contains(split.inputs[1]))
    return split;
  fewer.inputs.resize(1);
  fewer.attributes = {{"axis", axis}, {"split", lengths}};
  return fewer;
}

Region Regions::between(const Tensors& known, const std::vector<std::string>& outputs) const {
  Names read;
  const model::Model near = surroundings(known, outputs, read);
  std::vector<model::ValueInfo> cuts;
  for (const std::string& name : read) {
    if (known.contains(name)) cuts.push_back({name, judge_.declared_type(name)});
  }
  Region part{model::extract(near, cuts, outputs)};
  for (const model::ValueInfo& input : part.model.graph.inputs) {
    const Tensor& tensor = known.at(input.name);
    part.inputs[input.name] =
        is_float(tensor.dtype()) == is_float(*input.dtype) ? tensor : tensor.to(*input.dtype);
  }
  return part;
}

}  // namespace plumb::accuracy
