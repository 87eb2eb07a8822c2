#include "plan/fusion/prepare.h"

#include <algorithm>

#include "ir/builder.h"
#include "plan/choices.h"
#include "plan/fusion/crops.h"
#include "plan/fusion/prologue.h"
#include "plan/products.h"
#include "rewrite/sensitivity/sensitivity.h"

namespace plumb::plan {
namespace {

/// Each element of a concatenation tests every part, and each part is a kernel parameter.
constexpr size_t kMostConcatParts = 8;

template <class Op>
std::vector<ir::Node*> nodes_of(ir::Graph& graph) {
  std::vector<ir::Node*> found;
  for (ir::Node& node : graph.nodes()) {
    if (node.is<Op>()) found.push_back(&node);
  }
  return found;
}

/// Puts a copy of a one-result node, with these operands, in its place before `before`.
ir::Node* rebuild(ir::Graph& graph, ir::Node* node, ir::Node* before,
                  std::vector<ir::Value*> inputs) {
  ir::Node* copy = graph.insert(before, node->op, std::move(inputs), node->sources);
  graph.replace(node->output(), copy->output());
  graph.erase(node);
  return copy;
}

void nest_long_concats(ir::Graph& graph) {
  for (ir::Node* node : nodes_of<ir::Concat>(graph)) {
    if (node->inputs.size() <= kMostConcatParts) continue;
    ir::Builder builder(graph, node, node->sources);
    std::vector<ir::Value*> parts = node->inputs;
    while (parts.size() > kMostConcatParts) {
      std::vector<ir::Value*> joined;
      for (auto first = parts.begin(); first != parts.end();) {
        const auto last = first + std::min<ptrdiff_t>(kMostConcatParts, parts.end() - first);
        joined.push_back(builder.concat({first, last}, node->as<ir::Concat>()->axis));
        rewrite::raise_sensitivity(*joined.back()->producer, node->output()->sensitivity);
        first = last;
      }
      parts = std::move(joined);
    }
    rebuild(graph, node, node, std::move(parts));
  }
}

/// A product of one operand and constants, then elementwise work with constants, that gives this
/// value and nothing else. It is listed backwards, and is empty if the value is anything else.
std::vector<ir::Node*> lone_product(const ir::Value* value) {
  std::vector<ir::Node*> chain;
  while (value->users.size() == 1) {
    ir::Node* node = value->producer;
    const auto varies = [](const ir::Value* operand) { return !operand->constant(); };
    if (std::ranges::count_if(node->inputs, varies) != 1) break;
    chain.push_back(node);
    if (is_product(*node) && varies(node->inputs[0])) return chain;
    if (!node->is<ir::Elementwise>() && !node->is<ir::Cast>()) break;
    value = *std::ranges::find_if(node->inputs, varies);
  }
  return {};
}

/// Where a shortcut's product comes after the long branch, the sum would join the shortcut's
/// kernel, and that would have to wait for the long branch. Moved up, it runs beside it.
void hoist_shortcuts(ir::Graph& graph, rewrite::Journal& journal) {
  const auto cuts = [](const ir::Node& node) {
    return ir::has_effects(node.op) || !node.regions.empty();
  };
  if (std::ranges::any_of(graph.nodes(), cuts)) return;
  std::vector<ir::Node*> sums = nodes_of<ir::Elementwise>(graph);
  std::erase_if(sums, [](const ir::Node* node) {
    return node->inputs.size() != 2 || node->inputs[0]->constant() || node->inputs[1]->constant();
  });
  for (const ir::Node* sum : sums) {
    auto early = lone_product(sum->inputs[0]);
    auto late = lone_product(sum->inputs[1]);
    if (early.empty() || late.empty()) continue;
    if (graph.precedes(late.back(), early.back())) std::swap(early, late);
    const ir::Value* fork = late.back()->inputs[0];
    if (fork == early.back()->inputs[0]) continue;
    ir::Node* first_reader = *std::ranges::min_element(
        fork->users, [&](const ir::Node* a, const ir::Node* b) { return graph.precedes(a, b); });
    if (!graph.precedes(first_reader, early.back())) continue;
    const ir::Sources sources = ir::merged(late.back()->sources, sum->sources);
    if (!journal.allows(kHoistShortcut, sources)) continue;

    journal.record(kHoistShortcut, sources);
    for (auto node = late.rbegin(); node != late.rend(); ++node) {
      for (const ir::Value* operand : std::vector((*node)->inputs)) {
        if (operand->constant() && graph.precedes(first_reader, operand->producer)) {
          rebuild(graph, operand->producer, first_reader, {});
        }
      }
      rebuild(graph, *node, first_reader, (*node)->inputs);
    }
  }
}

/// A value that is padded for a convolution and also read later, as a residual is, need not be
/// stored twice: the later reader can take the inside of the padded one.
void share_padded(ir::Graph& graph, const rewrite::Target& target, rewrite::Journal& journal) {
  for (ir::Node* pad : nodes_of<ir::Pad>(graph)) {
    ir::Value* value = pad->inputs[0];
    const std::vector<ir::Node*>& readers = pad->output()->users;
    if (value->users.size() != 2 || graph.is_result(value) || value->constant()) continue;
    if (readers.size() != 1 || !readers[0]->is<ir::Conv>()) continue;
    if (target.applies_prologues && without_zero_channels(*pad->output())) continue;
    ir::Node* other = value->users[value->users[0] == pad ? 1 : 0];
    if (!other->is<ir::Elementwise>() || !graph.precedes(pad, other)) continue;
    const ir::Sources sources = ir::merged(pad->sources, other->sources);
    if (journal.pinned(ir::merged(sources, value->producer->sources))) continue;
    if (!journal.allows(kSharePadded, sources)) continue;

    journal.record(kSharePadded, sources);
    const ir::Slice inside{pad->as<ir::Pad>()->before, Shape(value->rank(), 1), value->dims()};
    std::vector<ir::Value*> inputs = other->inputs;
    std::ranges::replace(inputs, value,
                         graph.insert(other, inside, {pad->output()}, other->sources)->output());
    rebuild(graph, other, other, std::move(inputs));
  }
}

}  // namespace

void prepare(ir::Graph& graph, const rewrite::Target& target, rewrite::Journal& journal) {
  for (ir::Node& node : graph.nodes()) {
    for (const auto& region : node.regions) prepare(*region, target, journal);
  }
  nest_long_concats(graph);
  if (target.applies_prologues) put_off_crops(graph, journal);
  hoist_shortcuts(graph, journal);
  share_padded(graph, target, journal);
}

}  // namespace plumb::plan
