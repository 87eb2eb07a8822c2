#include "rewrite/sensitivity/sensitivity.h"

#include <algorithm>
#include <unordered_set>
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
    const Node& node = *value->producer;
    const bool stops = mark != Sensitivity::Transform && is_layer(node);
    value->sensitivity = std::max(value->sensitivity, stops ? Sensitivity::LayerResult : mark);
    if (stops || (mark == Sensitivity::Logarithm && hides_underflow(node))) continue;
    for (Value* source : flow.sources_of(value))
      demands.push_back({source, mark == Sensitivity::Transform ? Sensitivity::Signal : mark});
  }
}

/// Whether `test` holds of a node that is computed from this one. It is also given all such nodes.
template <class Test>
bool any_follower(const Node& node, bool past_products, const Test& test) {
  std::unordered_set<const Node*> seen;
  for (std::vector<const Node*> pending{&node}; !pending.empty();) {
    const Node* next = pending.back();
    pending.pop_back();
    for (const Value* value : next->outputs) {
      for (const Node* user : value->users) {
        const bool follows = !user->outputs.empty() && (past_products || !is_matrix_work(*user));
        if (follows && seen.insert(user).second) pending.push_back(user);
      }
    }
  }
  return std::ranges::any_of(seen, [&](const Node* reader) { return test(*reader, seen); });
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

bool may_have_nans_hidden(const ir::Node& node) {
  // PyTorch guards every attention's softmax with an IsNaN, against rows that are wholly masked.
  const auto tests = [](const Node& reader, const auto&) {
    const Value* result = reader.output();
    return (applied(ScalarOp::IsNan, result) || applied(ScalarOp::IsInf, result)) &&
           !made_by<ir::Softmax>(operand(result));
  };
  // A condition that is made from the values themselves belongs to an activation.
  const auto masks = [](const Node& reader, const std::unordered_set<const Node*>& seen) {
    return applied(ScalarOp::Select, reader.output()) && !seen.contains(reader.inputs[0]->producer);
  };
  return any_follower(node, /*past_products=*/true, tests) ||
         any_follower(node, /*past_products=*/false, masks);
}

std::string_view describe(Sensitivity mark) {
  switch (mark) {
    case Sensitivity::None: break;
    case Sensitivity::LayerResult: return "a layer's result that a sensitive value is made from";
    case Sensitivity::Data: return "made from inputs, and from no layer";
    case Sensitivity::Logarithm: return "on its way to a logarithm";
    case Sensitivity::Integers: return "made from integers";
    case Sensitivity::Signal:
    case Sensitivity::Transform: return "part of a spectral transform";
    case Sensitivity::Angle: return "on its way to a sine or a cosine";
    case Sensitivity::Jump: return "on its way to a whole number, a comparison or a position";
  }
  return {};
}

}  // namespace plumb::rewrite
