#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/mapping.h"
#include "core/text.h"
#include "model/graph.h"
#include "plumb/edit.h"

namespace plumb {
namespace {

using SubgraphPointer = std::shared_ptr<const model::Graph>;
using WeightsByName = std::multimap<std::string, Tensor>;

/// The tensor of a Constant node, or null for any other node.
const Tensor* constant_of(const model::Node& node) {
  if (node.op_type != "Constant" || !node.domain.empty() || !node.has_output(0)) return nullptr;
  const auto value = node.attributes.find("value");
  return value == node.attributes.end() ? nullptr : std::get_if<Tensor>(&value->second);
}

WeightsByName collect_weights(const model::Graph& graph) {
  WeightsByName weights(graph.initializers.begin(), graph.initializers.end());
  for (const model::Node& node : graph.nodes) {
    if (const Tensor* constant = constant_of(node)) weights.emplace(node.outputs[0], *constant);
    for (const auto& [name, attribute] : node.attributes) {
      const auto* subgraph = std::get_if<SubgraphPointer>(&attribute);
      if (subgraph) weights.merge(collect_weights(**subgraph));
    }
  }
  return weights;
}

const Tensor& find_weight(const WeightsByName& weights, const std::string& name) {
  const size_t count = weights.count(name);
  if (count == 1) return weights.find(name)->second;
  if (count > 1) {
    fail<InputError>("{} subgraphs each have a weight named '{}'; give them different names", count,
                     name);
  }
  std::vector<std::string> names;
  for (const auto& [known, tensor] : weights) names.push_back(known);
  fail<InputError>("the model has no weight '{}'{}", name, suggestion(name, names));
}

/// Whether a conversion kept every integer, or every finite float finite.
bool keeps_values(const Tensor& given, const Tensor& converted) {
  const Tensor before = given.to(DType::F64);
  const Tensor after = converted.to(DType::F64);
  const auto kept = [floats = is_float(given.dtype())](double a, double b) {
    return floats ? std::isfinite(a) == std::isfinite(b) : a == b;
  };
  return std::ranges::equal(before.values<double>(), after.values<double>(), kept);
}

Tensor replacement_for(const std::string& name, const Tensor& old, const Tensor& given) {
  if (!given.defined()) fail<InputError>("the new weight '{}' is an undefined tensor", name);
  if (given.shape() != old.shape()) {
    fail<InputError>("the new weight '{}' is {} but the model's is {}", name,
                     to_string(given.shape()), to_string(old.shape()));
  }
  if (given.dtype() == old.dtype()) return given.clone();
  if (is_float(given.dtype()) != is_float(old.dtype()) || old.dtype() == DType::Bool) {
    fail<InputError>("the new weight '{}' is {} but the model's is {}; convert it", name,
                     to_string(given.dtype()), to_string(old.dtype()));
  }
  Tensor converted = given.to(old.dtype());
  if (!keeps_values(given, converted)) {
    fail<InputError>("the new weight '{}' is {}, with values that do not fit the model's {}", name,
                     to_string(given.dtype()), to_string(old.dtype()));
  }
  return converted;
}

void replace_weights(model::Graph& graph, const Tensors& replacements) {
  for (auto& [name, tensor] : graph.initializers) {
    if (replacements.contains(name)) tensor = replacements.at(name);
  }
  for (model::Node& node : graph.nodes) {
    if (constant_of(node) && replacements.contains(node.outputs[0])) {
      node.attributes["value"] = replacements.at(node.outputs[0]);
    }
    for (auto& [name, attribute] : node.attributes) {
      auto* subgraph = std::get_if<SubgraphPointer>(&attribute);
      if (!subgraph) continue;
      auto copy = std::make_shared<model::Graph>(**subgraph);
      replace_weights(*copy, replacements);
      *subgraph = std::move(copy);
    }
  }
}

}  // namespace

std::vector<TensorInfo> list_weights(const Model& model) {
  const WeightsByName weights = collect_weights(model.source()->graph);
  std::vector<TensorInfo> infos;
  for (const auto& [name, tensor] : weights) {
    if (weights.count(name) > 1) continue;
    infos.push_back(
        {name, tensor.dtype(), tensor.shape(), std::vector<std::string>(tensor.rank())});
  }
  return infos;
}

Tensor read_weight(const Model& model, const std::string& name) {
  const Tensor weight = find_weight(collect_weights(model.source()->graph), name);
  Tensor copy = weight.clone();
  require_unchanged(weight.owner());
  return copy;
}

Model with_weights(const Model& model, const Tensors& weights) {
  const WeightsByName old = collect_weights(model.source()->graph);
  Tensors replacements;
  for (const auto& [name, tensor] : weights) {
    replacements[name] = replacement_for(name, find_weight(old, name), tensor);
  }
  auto edited = std::make_shared<model::Model>(*model.source());
  replace_weights(edited->graph, replacements);
  return Model(std::move(edited));
}

}  // namespace plumb
