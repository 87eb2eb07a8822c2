#include "rewrite/sensitivity/sensitivity.h"

#include <algorithm>
#include <utility>

#include "rewrite/sensitivity/demands.h"
#include "rewrite/sensitivity/origins.h"

namespace plumb::rewrite {
namespace {

using ir::Sensitivity;

std::vector<Demand> first_demands(const Flow& flow) {
  std::vector<Demand> demands;
  for (const Node* node : flow.nodes()) {
    // The importer has marked the transforms that it wrote as products.
    for (Value* value : node->outputs) {
      if (value->sensitivity == Sensitivity::None) continue;
      demands.push_back({value, std::exchange(value->sensitivity, Sensitivity::None)});
    }
    add_demands(*node, demands);
  }
  return demands;
}

/// A mark passes backwards through every operator but a layer, so a new operator is safe without
/// being mentioned here.
void mark_by_use(const Flow& flow) {
  for (std::vector<Demand> demands = first_demands(flow); !demands.empty();) {
    auto [value, mark] = demands.back();
    demands.pop_back();
    if (!is_float(value->dtype()) || mark <= value->sensitivity) continue;
    if (mark != Sensitivity::Transform) {
      if (value->sensitivity == Sensitivity::LayerResult) continue;
      if (is_layer(*value->producer)) mark = Sensitivity::LayerResult;
    }
    value->sensitivity = mark;
    if (mark == Sensitivity::LayerResult) continue;
    for (Value* source : flow.sources_of(value))
      demands.push_back({source, mark == Sensitivity::Transform ? Sensitivity::Signal : mark});
  }
}

}  // namespace

void mark_sensitive_values(ir::Graph& graph) {
  const Flow flow(graph);
  mark_by_use(flow);
  mark_by_origin(flow);
}

Sensitivity sensitivity_of(const ir::Node& node) {
  Sensitivity mark = Sensitivity::None;
  for (const Value* value : node.outputs) mark = std::max(mark, value->sensitivity);
  return mark;
}

void raise_sensitivity(ir::Node& node, Sensitivity mark) {
  for (Value* value : node.outputs) {
    if (is_float(value->dtype())) value->sensitivity = std::max(value->sensitivity, mark);
  }
}

std::string_view describe(Sensitivity mark) {
  switch (mark) {
    case Sensitivity::None: break;
    case Sensitivity::LayerResult: return "a layer's result that a sensitive value is made from";
    case Sensitivity::Integers: return "made from integers";
    case Sensitivity::Signal:
    case Sensitivity::Transform: return "part of a spectral transform";
    case Sensitivity::Angle: return "on its way to a sine or a cosine";
    case Sensitivity::Jump: return "on its way to a whole number, a comparison or a position";
  }
  return {};
}

}  // namespace plumb::rewrite
