#include <numbers>

#include "import/operators.h"
#include "import/random_bits.h"

namespace plumb::import {
namespace {

constexpr double kTwoTo24 = 1 << 24;

/// The 24 bits from `lowest` up, as a fraction in [0, 1), which fp32 holds exactly.
Expr fraction_of(Expr bits, int lowest, DType type) {
  const Expr shifted = pointwise(ScalarOp::ShiftRight, {bits, number(bits, lowest)});
  return cast(cast(shifted & number(bits, kTwoTo24 - 1), DType::I32), type) * (1 / kTwoTo24);
}

Expr unit_uniform(const Call& c, const Dims& dims, DType type) {
  return fraction_of(random_bits(c, dims), 40, type);
}

Expr uniform_draws(const Call& c, const Dims& dims) {
  const double low = c.real("low", 0);
  return unit_uniform(c, dims, DType::F64) * (c.real("high", 1) - low) + low;
}

/// The Box-Muller transform.
Expr normal_draws(const Call& c, const Dims& dims) {
  const Expr bits = random_bits(c, dims);
  const Expr radius = sqrt(pointwise(ScalarOp::Log1p, {-fraction_of(bits, 40, DType::F64)}) * -2.0);
  const Expr angle = (fraction_of(bits, 16, DType::F64) - 0.5) * (2 * std::numbers::pi);
  return radius * pointwise(ScalarOp::Cos, {angle}) * c.real("scale", 1) + c.real("mean", 0);
}

/// Gives float64, so that a draw near 0 is rounded as finely as any other.
using Distribution = Expr (*)(const Call&, const Dims&);

Operands drawn(const Call& c, Distribution distribution, const Dims& dims, DType usual) {
  const DType type = c.dtype("dtype", usual);
  if (!is_float(type)) fail<ModelError>("it can give only floats, not {}", to_string(type));
  return {round_to(distribution(c, dims), type)};
}

template <Distribution distribution>
Operands drawn_in_shape(const Call& c) {
  const Shape& shape = c.node().get<Shape>("shape");
  element_count(shape);  // Refuses a negative or absurd size.
  return drawn(c, distribution, to_dims(shape), DType::F32);
}

template <Distribution distribution>
Operands drawn_like(const Call& c) {
  return drawn(c, distribution, c.input(0).dims(), c.input(0).dtype());
}

Operands bernoulli(const Call& c) {
  const Expr p = cast(c.input(0), working_type(c.input(0).dtype()));
  return {cast(unit_uniform(c, p.dims(), p.dtype()) < p, c.dtype("dtype", c.input(0).dtype()))};
}

/// Counts the classes whose running total a uniform draw has passed. The totals are float64,
/// because in fp32 a large vocabulary's rare classes would add nothing to them.
Operands multinomial(const Call& c) {
  const Expr logits = cast(with_rank(c.input(0), 2, "the input"), DType::F64);
  const Size last = c.emitter().extent(logits.dim(1) - 1, "the number of the last class");
  const Expr weights = exp(logits - reduce(ReduceKind::Max, logits, {1}));
  const Expr totals = unsqueeze(c.emitter().add(ir::Scan{ReduceKind::Sum, 1}, {weights}), 1);
  const Expr draws = unit_uniform(c, {logits.dim(0), c.positive("sample_size", 1), 1}, DType::F64);
  const Expr passed = totals <= draws * slice(totals, 2, last, 1);
  const Expr chosen = reduce(ReduceKind::Sum, cast(passed, DType::I64), {2}, false);
  return {cast(chosen, c.dtype("dtype", DType::I32))};
}

Operands dropout(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr x = c.input(0);
  const bool training =
      c.optional(2) &&
      emitter.constant(reshape(c.input(2), {}), "training_mode").to(DType::Bool).values<bool>()[0];
  if (!training) {
    if (!c.wants(1)) return {x};
    return {x, full(emitter, c.opset() < 10 ? x.dtype() : DType::Bool, x.dims(), 1)};
  }
  const DType type = working_type(x.dtype());
  const Expr ratio =
      c.optional(1) ? cast(reshape(c.input(1), {}), type) : emitter.scalar(type, 0.5);
  const Expr kept = unit_uniform(c, x.dims(), type) >= ratio;
  return {cast(where(kept, cast(x, type) / (1.0 - ratio), 0), x.dtype()), kept};
}

}  // namespace

Operators random_operators() {
  return {
      {"Bernoulli", 15, bernoulli},
      {"Dropout", 7, dropout},
      {"Multinomial", 7, multinomial},
      {"RandomNormal", 1, drawn_in_shape<normal_draws>},
      {"RandomNormalLike", 1, drawn_like<normal_draws>},
      {"RandomUniform", 1, drawn_in_shape<uniform_draws>},
      {"RandomUniformLike", 1, drawn_like<uniform_draws>},
  };
}

}  // namespace plumb::import
