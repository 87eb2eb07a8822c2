#include "rewrite/affine.h"
#include "rewrite/coordinates.h"
#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

using enum ScalarOp;
using ir::ReduceKind;

/// A reduction of `x` over `axes`, and the nodes that spell it.
struct Statistic {
  Value* x;
  Axes axes;
  Nodes nodes;

  bool is_of(const Value* value, const Axes& over) const { return x == value && axes == over; }
};

std::optional<Statistic> reduction(ReduceKind kind, const Value* value) {
  Node* node = reduced(kind, value);
  if (!node) return {};
  return Statistic{node->inputs[0], node->as<ir::Reduce>()->axes, {node}};
}

/// A mean, or a sum divided by its count.
std::optional<Statistic> mean(const Value* value) {
  const auto step = scale_step(value);
  if (!step) return reduction(ReduceKind::Mean, value);
  auto sum = reduction(ReduceKind::Sum, step->x);
  const auto factor = step->amount.splat();
  if (!sum || !factor) return {};
  const Size count = product(permuted(sum->x->dims(), sum->axes));
  if (!count.is_constant() ||
      !nearly(*factor * static_cast<double>(count.constant()), 1, value->dtype()))
    return {};
  sum->nodes.push_back(step->node);
  return sum;
}

Value* squared(const Value* value) {
  return applied(Mul, value) && operand(value, 0) == operand(value, 1) ? operand(value) : nullptr;
}

std::optional<Statistic> mean_square(const Value* value) {
  auto found = mean(value);
  if (!found || !squared(found->x)) return {};
  found->nodes.push_back(found->x->producer);
  found->x = squared(found->x);
  return found;
}

/// x - mean(x).
std::optional<Statistic> deviation(const Value* value) {
  if (!applied(Sub, value)) return {};
  auto found = mean(operand(value, 1));
  if (!found || found->x != operand(value, 0)) return {};
  found->nodes.push_back(value->producer);
  return found;
}

/// The reduction itself, mean((x - mean(x))^2), or mean(x^2) - mean(x)^2.
std::optional<Statistic> variance(const Value* value) {
  if (auto squares = mean_square(value)) {
    const auto inner = deviation(squares->x);
    if (!inner || inner->axes != squares->axes) return {};
    squares->x = inner->x;
    return squares;
  }
  if (!applied(Sub, value)) return reduction(ReduceKind::Variance, value);
  auto squares = mean_square(operand(value, 0));
  const Value* centre = squared(operand(value, 1));
  const auto average = centre ? mean(centre) : std::nullopt;
  if (!squares || !average || !average->is_of(squares->x, squares->axes)) return {};
  squares->nodes.insert(squares->nodes.end(), {value->producer, operand(value, 1)->producer});
  return squares;
}

/// The root is top / sqrt(guarded), by way of `square_root`.
Match match_quotient(Value* top, Node* square_root) {
  Nodes matched{square_root};
  const Value* spread = square_root->inputs[0];
  double epsilon = 0;
  if (const auto guard = shift_step(spread); guard && guard->amount.splat()) {
    epsilon = *guard->amount.splat();
    spread = guard->x;
    matched.push_back(guard->node);
  }
  const auto centred = deviation(top);
  auto found = centred ? variance(spread) : std::nullopt;
  const bool is_centred = found && found->is_of(centred->x, centred->axes);
  if (is_centred) {
    matched.insert(matched.end(), centred->nodes.begin(), centred->nodes.end());
  } else {
    found = mean_square(spread);
    if (!found || found->x != top) return {};
  }
  matched.insert(matched.end(), found->nodes.begin(), found->nodes.end());
  return replace_root(matched, [=](Builder& b) {
    return b.add(ir::Norm{found->axes, epsilon, is_centred}, {found->x});
  });
}

Match raise_norm(Node& root, const Site&) {
  const Value* result = root.output();
  if (applied(Div, result) && applied(Sqrt, root.inputs[1]))
    return match_quotient(root.inputs[0], root.inputs[1]->producer);
  if (!applied(Mul, result)) return {};
  for (const auto [top, factor] : either_order(root))
    if (applied(Rsqrt, factor)) return match_quotient(top, factor->producer);
  return {};
}

}  // namespace

extern const Rule kRaiseNorm{
    {"raise-norm", false, "Recognises layer, group and RMS normalisation."},
    Stage::Raise,
    raise_norm};

}  // namespace plumb::rewrite
