#include "import/tidy.h"

#include <algorithm>

namespace plumb::import {
namespace {

/// Longer tensors are data, which the rewrites fold or the device computes.
constexpr int64_t kLongestShape = 32;

bool is_source(const ir::Node& node) {
  return node.is<ir::Literal>() || node.is<ir::Iota>() || node.is<ir::Parameter>();
}

ir::Value* known_integers(ir::Builder& builder, ir::Value* value, Emitter& emitter) {
  if (is_float(value->dtype())) return nullptr;
  // Nothing is worth a further guard now.
  const Settle settle = [&](const Condition& condition, std::optional<bool>) {
    return emitter.symbols().settled(condition);
  };
  Dims sizes;
  for (const Element& element : emitter.knowledge().elements(value, settle)) {
    if (!element.known()) return nullptr;
    sizes.push_back(element.value);
  }
  return materialize(builder, sizes, value->type);
}

/// A float scalar, such as a scale from a static size. It is rounded at each step, since
/// nothing is known yet of how it is used.
ir::Value* known_scalar(ir::Builder& builder, const ir::Node& node) {
  std::vector<ir::Constant> operands;
  for (const ir::Value* input : node.inputs) {
    if (input->constant() == nullptr || input->count() != 1) return nullptr;
    operands.push_back(*input->constant());
  }
  const bool safe = node.is<ir::Elementwise>() || node.is<ir::Cast>() || node.is<ir::Reshape>();
  // Whether a half is rounded here depends on its use, so the rewrites fold those.
  if (!safe || is_half(node.output()->dtype())) return nullptr;
  const ir::Constant exact = ir::fold(node.op, operands);
  return builder.literal(ir::fold(ir::Cast{exact.dtype()}, {exact}));
}

template <class Visit>
void for_each_small(ir::Graph& graph, const Visit& visit) {
  for (ir::Node& node : graph.nodes()) {
    for (const auto& region : node.regions) for_each_small(*region, visit);
    if (is_source(node) || node.outputs.size() != 1 || ir::has_effects(node.op)) continue;
    if (!Knowledge::is_small(*node.output(), kLongestShape)) continue;
    ir::Builder builder(graph, &node, node.sources);
    if (ir::Value* plain = visit(builder, node)) graph.replace(node.output(), plain);
  }
}

void erase_dead(ir::Graph& graph) {
  std::vector<ir::Node*> nodes;
  for (ir::Node& node : graph.nodes()) nodes.push_back(&node);
  const auto is_used = [&](const ir::Value* value) {
    return !value->users.empty() || graph.is_result(value);
  };
  for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
    ir::Node* node = *next;
    for (const auto& region : node->regions) erase_dead(*region);
    if (!node->is<ir::Parameter>() && !ir::has_effects(node->op) &&
        std::ranges::none_of(node->outputs, is_used))
      graph.erase(node);
  }
}

}  // namespace

void tidy(ir::Graph& graph, Emitter& emitter) {
  // Integers first: they must come from floats that round at every step, as sizes did.
  for_each_small(graph, [&](ir::Builder& builder, const ir::Node& node) {
    return known_integers(builder, node.output(), emitter);
  });
  for_each_small(graph, known_scalar);
  erase_dead(graph);
}

}  // namespace plumb::import
