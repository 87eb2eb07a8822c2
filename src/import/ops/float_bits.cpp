#include "import/ops/float_bits.h"

#include <cmath>

#include "core/half.h"

namespace plumb::import {
namespace {

struct FloatFields {
  explicit FloatFields(DType type)
      : sign_place(static_cast<int>(8 * byte_size(type)) - 1),
        fraction_bits(float_format(type).significand_bits - 1),
        bias((1 << (sign_place - fraction_bits - 1)) - 1) {}

  int sign_place;
  int fraction_bits;
  int bias;

  /// The exponent field of infinities and NaNs.
  int all_ones() const { return 2 * bias + 1; }
  /// The powers of two from this one down add up to any exponent's magnitude.
  int largest_step() const { return (bias + 1) / 2; }
};

Expr shifted_left(Expr x, int places) {
  return pointwise(ScalarOp::ShiftLeft,
                   {cast(x, DType::U64), x.emitter().scalar(DType::U64, places)});
}

Expr bit_field(Expr bits, int lowest, int count) {
  const Expr mask = bits.emitter().literal(Tensor::scalar((uint64_t{1} << count) - 1));
  return cast(pointwise(ScalarOp::ShiftRight, {bits, number(bits, lowest)}) & mask, DType::I64);
}

}  // namespace

Expr float_to_bits(Expr x) {
  const FloatFields fields(x.dtype());
  const Expr value = cast(x, DType::F64);
  // Brings the magnitude into [1, 2), or as near as a subnormal can come, and counts the doublings.
  Expr significand = abs(value);
  Expr exponent = x.emitter().scalar(DType::I64, fields.bias - 1);
  for (int step = fields.largest_step(); step > 0; step /= 2) {
    const Expr large = significand >= std::ldexp(1, step);
    const Expr small = (significand < std::ldexp(1, 1 - step)) & (exponent >= step);
    significand = significand * where(large, number(value, std::ldexp(1, -step)),
                                      where(small, number(value, std::ldexp(1, step)), 1));
    exponent =
        exponent + where(large, number(exponent, step), where(small, number(exponent, -step), 0));
  }
  const Expr finite = significand < 2.0;
  const Expr is_nan = pointwise(ScalarOp::IsNan, {value});
  significand = where(finite, significand, where(is_nan, number(value, 1.5), 1));
  exponent = where(finite, exponent, fields.all_ones() - 1);
  // The significand's leading 1 carries into the exponent, which was left one short for it.
  const Expr scaled = round(significand * std::ldexp(1, fields.fraction_bits));
  const Expr negative = (value < 0.0) | (1.0 / value < 0.0);
  return shifted_left(negative, fields.sign_place) |
         (shifted_left(exponent, fields.fraction_bits) + cast(scaled, DType::U64));
}

Expr bits_to_float(Expr bits, DType type) {
  const FloatFields fields(type);
  bits = cast(bits, DType::U64);
  const Expr stored =
      bit_field(bits, fields.fraction_bits, fields.sign_place - fields.fraction_bits);
  const Expr fraction = cast(bit_field(bits, 0, fields.fraction_bits), DType::F64);
  Expr value = fraction * std::ldexp(1, -fields.fraction_bits) + cast(stored > 0.0, DType::F64);
  const Expr exponent = maximum(stored, 1) - fields.bias;
  for (int step = fields.largest_step(); step > 0; step /= 2) {
    const Expr factor =
        where(exponent < 0.0, number(value, std::ldexp(1, -step)), std::ldexp(1, step));
    value = value * where((abs(exponent) & number(exponent, step)) > 0.0, factor, 1);
  }
  const Expr special = where(fraction > 0.0, number(value, NAN), HUGE_VAL);
  value = where(equal(stored, fields.all_ones()), special, value);
  return cast(where(bit_field(bits, fields.sign_place, 1) > 0.0, -value, value), type);
}

}  // namespace plumb::import
