#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

using enum ScalarOp;

Match power(Value* x, double exponent) {
  const auto unary = [x](ScalarOp op) {
    return replace_root({}, [=](Builder& b) { return b.apply(op, {x}); });
  };
  if (exponent == 0.5) return unary(Sqrt);
  if (exponent == -0.5) return unary(Rsqrt);
  if (exponent != -1 && exponent != 2 && exponent != 3) return {};
  return replace_root({}, [=](Builder& b) {
    if (exponent == -1) return b.apply(Div, {b.scalar(x->dtype(), 1), x});
    Value* square = b.apply(Mul, {x, x});
    return exponent == 2 ? square : b.apply(Mul, {square, x});
  });
}

Match simplify_arithmetic(Node& root, const Site&) {
  const auto* op = root.as<ir::Elementwise>();
  if (!op || root.inputs.size() != 2 || !is_float(root.output()->dtype())) return {};
  for (const auto [x, other] : either_order(root)) {
    const auto amount = splat(other);
    if (!amount) continue;
    if (op->op == Add && *amount == 0)
      return replace_root({},
                          [x, &root](Builder& b) { return b.broadcast(x, root.output()->dims()); });
    if (x->dims() != root.output()->dims()) continue;
    const bool leads = x == root.inputs[0];
    if (op->op == Pow && leads) return power(x, *amount);
    if (op->op == Max && *amount == 0)
      return replace_root({}, [x](Builder& b) { return b.apply(Relu, {x}); });
    if (op->op == Div && !leads && *amount == 1 && applied(Sqrt, x))
      return replace_root({x->producer}, [x](Builder& b) { return b.apply(Rsqrt, {operand(x)}); });
  }
  return {};
}

}  // namespace

extern const Rule kSimplifyArithmetic{
    {"simplify-arithmetic", false,
     "Spells small powers, 1 / sqrt and max(x, 0) the cheap way, and drops + 0."},
    Stage::Simplify,
    simplify_arithmetic};

}  // namespace plumb::rewrite
