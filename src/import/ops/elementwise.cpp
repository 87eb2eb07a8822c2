#include "import/operators.h"
#include "import/ops/float_bits.h"
#include "import/ops/quantization.h"

namespace plumb::import {
namespace {

using enum ScalarOp;

template <ScalarOp op>
Operands plain(const Call& c) {
  return {pointwise(op, c.inputs())};
}

/// ONNX allows only Bool here. On the integers that some files give, `op` alone would be bitwise.
template <ScalarOp op>
Operands logical(const Call& c) {
  Exprs truths = c.inputs();
  for (Expr& x : truths) x = cast(x, DType::Bool);
  return {cast(pointwise(op, truths), c.input(0).dtype())};
}

template <ScalarOp op>
Operands swapped(const Call& c) {
  return {pointwise(op, {c.input(1), c.input(0)})};
}

Expr chain(ScalarOp op, const Exprs& operands) {
  Expr result = operands.front();
  for (size_t i = 1; i < operands.size(); ++i) result = pointwise(op, {result, operands[i]});
  return result;
}

template <ScalarOp op>
Operands variadic(const Call& c) {
  return {chain(op, c.inputs())};
}

/// An operator that is a formula of its first input.
template <Expr (*formula)(const Call&, Expr)>
Operands of(const Call& c) {
  return {formula(c, c.input(0))};
}

/// Computes a float function of integers in float64, and truncates it.
template <Expr (*formula)(const Call&, Expr)>
Operands through_floats(const Call& c) {
  const Expr x = c.input(0);
  return {cast(formula(c, is_float(x.dtype()) ? x : cast(x, DType::F64)), x.dtype())};
}

Expr mean_of_operands(const Call& c, Expr) {
  const Exprs operands = c.inputs();
  return chain(Add, operands) / static_cast<double>(operands.size());
}

Expr reciprocal(const Call&, Expr x) { return 1.0 / x; }
Expr error_function(const Call&, Expr x) { return pointwise(Erf, {x}); }
Expr softsign(const Call&, Expr x) { return x / (abs(x) + 1.0); }
Expr mish(const Call&, Expr x) { return x * tanh(pointwise(Softplus, {x})); }
Expr hard_swish(const Call&, Expr x) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); }
Expr leaky_relu(const Call& c, Expr x) { return where(x < 0.0, x * c.real("alpha", 0.01F), x); }
Expr thresholded_relu(const Call& c, Expr x) { return where(x > c.real("alpha", 1), x, 0); }
Expr elu(const Call& c, Expr x) {
  return where(x < 0.0, pointwise(Expm1, {x}) * c.real("alpha", 1), x);
}

Expr hard_sigmoid(const Call& c, Expr x) {
  return clamp(x * c.real("alpha", 0.2F) + c.real("beta", 0.5F), 0, 1);
}

Expr selu(const Call& c, Expr x) {
  const Expr below = pointwise(Expm1, {x}) * c.real("alpha", 1.67326319217681884765625F);
  return where(x > 0.0, x, below) * c.real("gamma", 1.05070102214813232421875F);
}

Expr celu(const Call& c, Expr x) {
  const double alpha = c.real("alpha", 1);
  return where(x > 0.0, x, pointwise(Expm1, {x / alpha}) * alpha);
}

Expr gelu(const Call& c, Expr x) {
  return pointwise(c.choice("approximate", {"none", "tanh"}) == "tanh" ? GeluTanh : Gelu, {x});
}

Expr swish(const Call& c, Expr x) {
  const double alpha = c.real("alpha", 1);
  return alpha == 1 ? pointwise(Silu, {x}) : x * sigmoid(x * alpha);
}

Expr swiglu(const Call& c, Expr x) { return swish(c, x) * conform(c.input(1), x.dims(), "B"); }

Expr prelu(const Call& c, Expr x) {
  return where(x < 0.0, x * fit(c.input(1), x.dims(), "the slope"), x);
}

Expr shrink(const Call& c, Expr x) {
  const double limit = c.real("lambd", 0.5F);
  const double bias = c.real("bias", 0);
  return where(x < -limit, x + bias, where(x > limit, x - bias, 0));
}

Expr clip(const Call& c, Expr x) {
  const auto limit = [&](std::string_view name, size_t index) -> Expr {
    if (c.opset() < 11) return c.has(name) ? number(x, c.real(name, 0)) : Expr();
    return c.optional(index) ? reshape(c.input(index), {}) : Expr();
  };
  if (const Expr low = limit("min", 1)) x = maximum(x, low);
  if (const Expr high = limit("max", 2)) x = minimum(x, high);
  return x;
}

Expr power(const Call& c, Expr x) {
  const Expr exponent = c.input(1);
  if (x.dtype() == exponent.dtype()) return pointwise(Pow, {x, exponent});
  if (is_float(x.dtype()) && exponent.rank() == 0) {
    if (const auto value = c.emitter().peek_numbers(exponent)) return pow(x, value->front());
  }
  DType type = DType::I64;
  if (is_float(x.dtype())) {
    type =
        is_float(exponent.dtype()) ? wider(x.dtype(), exponent.dtype()) : working_type(x.dtype());
  } else if (is_float(exponent.dtype())) {
    type = DType::F64;
  }
  return cast(pointwise(Pow, {cast(x, type), cast(exponent, type)}), x.dtype());
}

Expr modulo(const Call& c, Expr) { return pointwise(c.flag("fmod") ? Rem : Mod, c.inputs()); }

Expr bit_shift(const Call& c, Expr x) {
  c.node().get<std::string>("direction");  // It has no default.
  const bool left = c.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  const Expr by = c.input(1);
  const ScalarOp op = left ? ShiftLeft : ShiftRight;
  if (is_unsigned(x.dtype())) return pointwise(op, {x, by});
  const auto width = static_cast<double>(8 * byte_size(x.dtype()));
  const Expr amount = where(by >= 0.0, by, width);
  if (left) return pointwise(op, {x, amount});
  return where(x < 0.0, ~pointwise(op, {~x, amount}), pointwise(op, {x, amount}));
}

Expr is_inf(const Call& c, Expr x) {
  Expr infinite = pointwise(IsInf, {x});
  if (!c.flag("detect_negative", true)) infinite = infinite & (x > 0.0);
  if (!c.flag("detect_positive", true)) infinite = infinite & (x < 0.0);
  return infinite;
}

Expr cast_to(const Call& c, Expr x) { return cast_by_attributes(c, x, c.dtype("to")); }
Expr cast_like(const Call& c, Expr x) { return cast_by_attributes(c, x, c.input(1).dtype()); }

Expr bit_cast(const Call& c, Expr x) {
  const DType to = c.dtype("to");
  if (bit_size(to) != bit_size(x.dtype()))
    fail<ModelError>("{} and {} differ in width", to_string(x.dtype()), to_string(to));
  if (to == x.dtype()) return x;
  if ((is_narrow(to) || is_narrow(x.dtype())) && (is_float(to) || is_float(x.dtype())))
    fail<UnsupportedError>("reinterpreting {} as {} is not supported", to_string(x.dtype()),
                           to_string(to));
  const Expr bits = is_float(x.dtype()) ? float_to_bits(x) : x;
  return is_float(to) ? bits_to_float(bits, to) : cast(bits, to);
}

}  // namespace

Operators elementwise_operators() {
  return {
      {"Abs", 6, plain<Abs>},
      {"Acos", 7, plain<Acos>},
      {"Acosh", 9, plain<Acosh>},
      {"Add", 7, plain<Add>},
      {"And", 7, logical<And>},
      {"Asin", 7, plain<Asin>},
      {"Asinh", 9, plain<Asinh>},
      {"Atan", 7, plain<Atan>},
      {"Atanh", 9, plain<Atanh>},
      {"BitCast", 26, of<bit_cast>},
      {"BitShift", 11, of<bit_shift>},
      {"BitwiseAnd", 18, plain<And>},
      {"BitwiseNot", 18, plain<Not>},
      {"BitwiseOr", 18, plain<Or>},
      {"BitwiseXor", 18, plain<Xor>},
      {"Cast", 6, of<cast_to>},
      {"CastLike", 15, of<cast_like>},
      {"Ceil", 6, plain<Ceil>},
      {"Celu", 12, of<celu>},
      {"Clip", 6, of<clip>},
      {"Cos", 7, plain<Cos>},
      {"Cosh", 9, plain<Cosh>},
      {"Div", 7, plain<Div>},
      {"Elu", 6, of<elu>},
      {"Equal", 7, plain<Equal>},
      {"Erf", 9, through_floats<error_function>},
      {"Exp", 6, plain<Exp>},
      {"Floor", 6, plain<Floor>},
      {"Gelu", 20, of<gelu>},
      {"Greater", 7, swapped<Less>},
      {"GreaterOrEqual", 12, swapped<LessEqual>},
      {"HardSigmoid", 6, of<hard_sigmoid>},
      {"HardSwish", 14, of<hard_swish>},
      {"IsInf", 10, of<is_inf>},
      {"IsNaN", 9, plain<IsNan>},
      {"LeakyRelu", 6, of<leaky_relu>},
      {"Less", 7, plain<Less>},
      {"LessOrEqual", 12, plain<LessEqual>},
      {"Log", 6, plain<Log>},
      {"Max", 6, variadic<Max>},
      {"Mean", 6, of<mean_of_operands>},
      {"Min", 6, variadic<Min>},
      {"Mish", 18, of<mish>},
      {"Mod", 10, of<modulo>},
      {"Mul", 7, plain<Mul>},
      {"Neg", 6, plain<Neg>},
      {"Not", 1, logical<Not>},
      {"Or", 7, logical<Or>},
      {"PRelu", 7, of<prelu>},
      {"Pow", 7, of<power>},
      {"Reciprocal", 6, of<reciprocal>},
      {"Relu", 6, plain<Relu>},
      {"Round", 11, plain<Round>},
      {"Selu", 6, of<selu>},
      {"Shrink", 9, through_floats<shrink>},
      {"Sigmoid", 6, plain<Sigmoid>},
      {"Sign", 9, plain<Sign>},
      {"Sin", 7, plain<Sin>},
      {"Sinh", 9, plain<Sinh>},
      {"Softplus", 1, plain<Softplus>},
      {"Softsign", 1, of<softsign>},
      {"Sqrt", 6, plain<Sqrt>},
      {"Sub", 7, plain<Sub>},
      {"Sum", 6, variadic<Add>},
      {"SwiGLU", 28, of<swiglu>},
      {"Swish", 24, of<swish>},
      {"Tan", 7, plain<Tan>},
      {"Tanh", 6, plain<Tanh>},
      {"ThresholdedRelu", 10, of<thresholded_relu>},
      {"Where", 9, plain<Select>},
      {"Xor", 7, logical<Xor>},
  };
}

}  // namespace plumb::import
