#include "import/operators.h"
#include "import/ops/linear_algebra.h"
#include "import/ops/window.h"

namespace plumb::import {
namespace {

/// A scale or zero point that is per tensor or along one axis of x, shaped to broadcast.
Expr along_axis(Expr values, Expr x, int64_t axis, std::string_view what) {
  if (values.count() == 1) return reshape(values, {});
  const int place = normalize_axis(axis, x.rank());
  return along(conform(values, {x.dim(place)}, what), place, x.rank());
}

/// As QuantizeLinear's and DequantizeLinear's attributes have it, which may be in blocks.
Expr spread(const Call& c, Expr values, Expr x, std::string_view what) {
  if (c.integer("block_size", 0) == 0) return along_axis(values, x, c.integer("axis", 1), what);
  const int64_t block = c.positive("block_size");
  const int axis = c.axis(x.rank(), 1);
  Dims dims = x.dims();
  dims[axis] = ceil_div(dims[axis], block);
  return remap_axis(conform(values, dims, what), axis, x.dim(axis),
                    [&](const Size& i) { return floor_div(i, block); });
}

/// Rounds, shifts and saturates.
Expr to_quantized(Expr scaled, Expr zero_point, DType type) {
  if (!is_integer(type))
    fail<UnsupportedError>("quantising to {} is not supported", to_string(type));
  const Expr rounded = round(scaled);
  return cast(zero_point ? rounded + cast(zero_point, scaled.dtype()) : rounded, type);
}

Operands quantize(const Call& c) {
  const Expr x = c.input(0);
  const Expr zero_point = c.optional(2) ? spread(c, c.input(2), x, "the zero point") : Expr();
  const DType type = c.dtype("output_dtype", zero_point ? zero_point.dtype() : DType::U8);
  const DType precision = c.dtype("precision", c.input(1).dtype());
  const DType working = working_type(precision);
  const Expr scaled = cast(x, working) / cast(spread(c, c.input(1), x, "the scale"), working);
  return {to_quantized(c.has("precision") ? cast(cast(scaled, precision), working) : scaled,
                       zero_point, type)};
}

Expr centred(Expr x, Expr zero_point, DType type) {
  if (zero_point && zero_point.dtype() != x.dtype())
    fail<ModelError>("a zero point is {}, but its tensor is {}", to_string(zero_point.dtype()),
                     to_string(x.dtype()));
  return zero_point ? cast(x, type) - cast(zero_point, type) : cast(x, type);
}

Operands dequantize(const Call& c) {
  const Expr x = c.input(0);
  const Expr zero_point = c.optional(2) ? spread(c, c.input(2), x, "the zero point") : Expr();
  const Expr scale = cast(spread(c, c.input(1), x, "the scale"), DType::F32);
  return {cast(centred(x, zero_point, DType::F32) * scale,
               c.dtype("output_dtype", c.input(1).dtype()))};
}

Operands dynamic_quantize(const Call& c) {
  const Expr x = c.input(0);
  const ir::Axes all = axis_range(0, x.rank());
  const Expr low = minimum(reduce(ReduceKind::Min, x, all, false), number(x, 0));
  const Expr range = maximum(reduce(ReduceKind::Max, x, all, false), 0) - low;
  const Expr scale = where(range > 0.0, range, 1) / 255.0;
  const Expr zero_point = to_quantized(-low / scale, {}, DType::U8);
  return {to_quantized(x / scale, zero_point, DType::U8), scale, zero_point};
}

// Products of bytes are summed in float64, which is exact and which no precision option narrows.

/// A parameter of a product's left factor, which may be given per row.
Expr per_row(Expr values) {
  return values && values.rank() == 1 && values.count() != 1 ? unsqueeze(values, 1) : values;
}

Expr byte_product(Expr a, Expr a_zero, Expr b, Expr b_zero) {
  const auto fitted = [](Expr zero, Expr x) {
    return zero ? fit(zero, x.dims(), "a zero point") : zero;
  };
  return numpy_matmul(centred(a, fitted(per_row(a_zero), a), DType::F64),
                      centred(b, fitted(b_zero, b), DType::F64));
}

Expr byte_convolution(const Call& c, Expr x, Expr x_zero, Expr w, Expr w_zero) {
  if (x_zero) x_zero = reshape(x_zero, {});
  if (w_zero) w_zero = along_axis(w_zero, w, 0, "the weight's zero point");
  return convolve(c, centred(x, x_zero, DType::F64), centred(w, w_zero, DType::F64));
}

Operands matmul_integer(const Call& c) {
  return {cast(byte_product(c.input(0), c.optional(2), c.input(1), c.optional(3)), DType::I32)};
}

Operands conv_integer(const Call& c) {
  return {
      cast(byte_convolution(c, c.input(0), c.optional(2), c.input(1), c.optional(3)), DType::I32)};
}

/// The result of a QLinear operator, from its integer sums and its factors' scales.
Expr requantize(const Call& c, Expr sums, Expr left_scale, Expr right_scale) {
  const auto wide = [&](Expr scale) {
    return cast(fit(scale, sums.dims(), "a scale"), DType::F64);
  };
  const Expr scaled = sums * (wide(left_scale) * wide(right_scale) / wide(per_row(c.input(6))));
  const Expr zero_point = fit(per_row(c.input(7)), sums.dims(), "the zero point");
  return to_quantized(scaled, zero_point, zero_point.dtype());
}

Operands qlinear_matmul(const Call& c) {
  const Expr sums = byte_product(c.input(0), c.input(2), c.input(3), c.input(5));
  return {requantize(c, sums, per_row(c.input(1)), c.input(4))};
}

Operands qlinear_conv(const Call& c) {
  Expr sums = byte_convolution(c, c.input(0), c.input(2), c.input(3), c.input(5));
  if (const Expr bias = c.optional(8)) sums = add_bias(sums, cast(bias, DType::F64));
  return {requantize(c, sums, reshape(c.input(1), {}),
                     along_axis(c.input(4), sums, 1, "the weight's scale"))};
}

}  // namespace

Operators quantization_operators() {
  return {
      {"ConvInteger", 10, conv_integer},
      {"DequantizeLinear", 10, dequantize},
      {"DynamicQuantizeLinear", 11, dynamic_quantize},
      {"MatMulInteger", 10, matmul_integer},
      {"QLinearConv", 10, qlinear_conv},
      {"QLinearMatMul", 10, qlinear_matmul},
      {"QuantizeLinear", 10, quantize},
  };
}

}  // namespace plumb::import
