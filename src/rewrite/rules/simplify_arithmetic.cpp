#include <cmath>

#include "rewrite/affine.h"
#include "rewrite/ranges.h"
#include "rewrite/rule.h"
#include "rewrite/sensitivity/flow.h"

namespace plumb::rewrite {
namespace {

using enum ScalarOp;

Patch with_same_rounding(std::function<Value*(Builder&)> build) {
  Patch patch = replace_root({}, std::move(build));
  patch.as_written = true;
  return patch;
}

/// mean(x²) - mean(x)², perhaps with an epsilon. It can round to below 0, but not to -0 or -inf.
bool is_one_pass_variance(const Value* value) {
  if (const auto guard = shift_step(value)) value = guard->x;
  if (!applied(Sub, value)) return false;
  const Value *mean_square = operand(value, 0), *squared_mean = operand(value, 1);
  return reduced(ir::ReduceKind::Mean, mean_square) && is_unsigned_float(mean_square) &&
         applied(Mul, squared_mean) && is_unsigned_float(squared_mean) &&
         reduced(ir::ReduceKind::Mean, operand(squared_mean));
}

/// Half powers of -0 and -inf are those of 0 and inf, where their square roots are -0 and NaN.
Value* as_base_of_root(Builder& b, Value* x) {
  if (is_unsigned_float(x) || is_one_pass_variance(x)) return x;
  const auto number = [&](double value) { return b.scalar(x->dtype(), value); };
  return b.apply(Select, {b.apply(Equal, {x, number(-INFINITY)}), number(INFINITY),
                          b.apply(Add, {x, number(0)})});
}

Match power(Value* x, double exponent) {
  const auto root_of = [x](ScalarOp op) {
    return [=](Builder& b) { return b.apply(op, {as_base_of_root(b, x)}); };
  };
  const auto square = [x](Builder& b) { return b.apply(Mul, {x, x}); };
  if (exponent == 0.5) return with_same_rounding(root_of(Sqrt));
  if (exponent == -0.5) return replace_root({}, root_of(Rsqrt));
  if (exponent == 2) return with_same_rounding(square);
  if (exponent == 3)
    return replace_root({}, [=](Builder& b) { return b.apply(Mul, {square(b), x}); });
  if (exponent != -1) return {};
  return with_same_rounding([x](Builder& b) { return b.apply(Div, {b.scalar(x->dtype(), 1), x}); });
}

/// -0 + 0 is 0, so only a value that is never -0 can do without the sum. Products start from 0.
bool is_never_negative_zero(const Value* x) {
  return is_matrix_work(*x->producer) || is_unsigned_float(x);
}

Match simplify_arithmetic(Node& root, const Site&) {
  const auto* op = root.as<ir::Elementwise>();
  if (!op || root.inputs.size() != 2 || !is_float(root.output()->dtype())) return {};
  for (const auto [x, other] : either_order(root)) {
    const auto amount = splat(other);
    if (!amount) continue;
    if (op->op == Add && *amount == 0 && is_never_negative_zero(x))
      return replace_root({},
                          [x, &root](Builder& b) { return b.broadcast(x, root.output()->dims()); });
    if (x->dims() != root.output()->dims()) continue;
    const bool leads = x == root.inputs[0];
    if (op->op == Pow && leads) return power(x, *amount);
    if (op->op == Max && *amount == 0 && !std::signbit(*amount))
      return with_same_rounding([x](Builder& b) { return b.apply(Relu, {x}); });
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
