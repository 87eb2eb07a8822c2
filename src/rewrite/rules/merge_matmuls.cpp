#include <algorithm>

#include "core/fail.h"
#include "rewrite/affine.h"
#include "rewrite/coordinates.h"
#include "rewrite/quantized.h"
#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

/// Queries, keys, values and a gate. More would keep far-off layers' results alive.
constexpr size_t kMostSiblings = 4;
constexpr size_t kMostUsers = 256;

struct Sibling {
  Nodes nodes;
  Value* result;
  Value* weights;
  std::optional<Constant> bias;
};

/// A product with its bias, if its result is only cut into heads. One that goes on to an activation
/// or a residual is better left with that as its own epilogue.
std::optional<Sibling> projection(Node& node, const Site& site) {
  if (!node.is<ir::MatMul>() || !is_matrix_type(node.output()->dtype())) return {};
  Sibling found{{&node}, node.output(), node.inputs[1]};
  const bool fixed = found.weights->constant() || as_quantized_weights(found.weights);
  if (!fixed || found.weights->rank() != 2 || found.weights->users.size() > 1) return {};
  if (site.has_one_reader(found.result) && found.result->users[0]->is<ir::Elementwise>()) {
    const auto shift = shift_step(found.result->users[0]->output());
    if (shift)
      found.bias = along_axis(shift->amount, found.result->rank() - 1, found.result->dims());
    if (!found.bias) return {};
    found.nodes.push_back(shift->node);
    found.result = shift->node->output();
  }
  const bool viewed = std::ranges::all_of(
      found.result->users, [](const Node* user) { return is_bijective_view(*user); });
  const bool aligned = found.weights->dims()[1].constant() % site.target.matrix_alignment == 0;
  return viewed && aligned && !site.graph.is_result(found.result) ? std::optional(found)
                                                                  : std::nullopt;
}

bool can_join(const Sibling& a, const Sibling& b) {
  const auto first = as_quantized_weights(a.weights), second = as_quantized_weights(b.weights);
  return first && second ? are_alike(*first, *second) : !first && !second;
}

Values build_matmuls(Builder& b, Value* x, const std::vector<Sibling>& siblings) {
  Values weights, biases;
  for (const Sibling& sibling : siblings) {
    weights.push_back(sibling.weights);
    const Tensor zeros(x->dtype(), {sibling.weights->dims()[1].constant()});
    biases.push_back(b.literal(sibling.bias.value_or(Constant(zeros))));
  }
  Value* wide =
      weights[0]->constant() ? add_folded(b, ir::Concat{1}, weights) : join_columns(b, weights);
  Value* all = b.add(ir::MatMul{}, {x, wide});
  if (std::ranges::any_of(siblings, [](const Sibling& s) { return s.bias.has_value(); }))
    all = b.apply(ScalarOp::Add, {all, add_folded(b, ir::Concat{0}, biases)});
  Values results;
  Size start;
  for (const Value* w : weights) {
    results.push_back(b.slice(all, all->rank() - 1, start, w->dims()[1]));
    start += w->dims()[1];
  }
  return results;
}

Match merge_matmuls(Node& root, const Site& site) {
  if (!projection(root, site) || root.inputs[0]->users.size() > kMostUsers) return {};
  Value* x = root.inputs[0];
  Nodes users = x->users;
  std::erase_if(users, [&](const Node* user) {
    return user->inputs[0] != x || site.graph.precedes(user, &root);
  });
  std::ranges::sort(users, [&](const Node* a, const Node* b) { return site.graph.precedes(a, b); });
  std::vector<Sibling> siblings;
  Patch patch;
  for (Node* user : users) {
    const auto sibling = projection(*user, site);
    if (!sibling || siblings.size() == kMostSiblings) continue;
    if (!siblings.empty() && !can_join(siblings[0], *sibling)) continue;
    siblings.push_back(*sibling);
    patch.matched.insert(patch.matched.end(), sibling->nodes.begin(), sibling->nodes.end());
    patch.replaced.push_back(sibling->result);
  }
  if (siblings.size() < 2) return {};
  patch.build = [=](Builder& b) { return build_matmuls(b, x, siblings); };
  patch.detail = fmt::format("{} products in one", siblings.size());
  return patch;
}

}  // namespace

extern const Rule kMergeMatmuls{
    {"merge-matmuls", false,
     "Computes the query, key and value projections of one input as one product."},
    Stage::Restructure,
    merge_matmuls};

}  // namespace plumb::rewrite
