#include "import/ops/quantization.h"

#include <cmath>

#include "core/narrow.h"
#include "import/ops/linear_algebra.h"
#include "import/ops/window.h"

namespace plumb::import {
namespace {

Expr shaped_along(Expr values, Expr x, int64_t axis, std::string_view what) {
  if (!values) return values;
  if (values.count() == 1) return reshape(values, {});
  if (values.rank() != 1) return fit(values, x.dims(), what);
  // An open length may turn out to be 1. If it is the axis's own, one plan serves either way.
  const bool lacks_axis = axis < -x.rank() || axis >= x.rank();
  if ((lacks_axis || values.count() != x.dim(axis)) &&
      x.emitter().decide(equal_to(values.count(), 1), lacks_axis) == true)
    return reshape(values, {});
  const int place = normalize_axis(axis, x.rank());
  return along(conform(values, {x.dim(place)}, what), place, x.rank());
}

/// As QuantizeLinear's and DequantizeLinear's inputs and attributes have it.
Encoding linear_encoding(const Call& c) {
  const Expr x = c.input(0), scale = c.input(1), zero_point = c.optional(2);
  if (c.integer("block_size", 0) == 0 || scale.count() == 1)
    return encoding_along(x, c.integer("axis", 1), scale, zero_point);
  const ir::Blocks blocks{c.axis(x.rank(), 1), c.positive("block_size")};
  Dims dims = x.dims();
  dims[blocks.axis] = ceil_div(dims[blocks.axis], blocks.size);
  return {conform(scale, dims, "the scale"),
          zero_point ? conform(zero_point, dims, "the zero point") : zero_point, blocks};
}

/// The operands of ir::Quantize or ir::Dequantize, for codes of this type.
Exprs with_parameters(Expr x, const Encoding& encoding, DType codes) {
  const Expr zero = encoding.zero_point ? encoding.zero_point : x.emitter().scalar(codes, 0);
  return encoding.scale ? Exprs{x, zero, cast(encoding.scale, DType::F32)} : Exprs{x, zero};
}

Operands dynamic_quantize(const Call& c) {
  const Encoding encoding = dynamic_encoding(c.input(0));
  return {quantize(c.input(0), encoding), encoding.scale, encoding.zero_point};
}

Operands matmul_integer(const Call& c) {
  const Expr a = dequantized(c, c.input(0), -1, 2, -2);
  return {numpy_matmul(a, dequantized(c, c.input(1), -1, 3, -1))};
}

Operands conv_integer(const Call& c) {
  const Expr x = dequantized(c, c.input(0), -1, 2, 1);
  return {convolve(c, x, dequantized(c, c.input(1), -1, 3, 0))};
}

Operands qlinear_matmul(const Call& c) {
  const Expr a = dequantized(c, c.input(0), 1, 2, -2);
  const Expr y = numpy_matmul(a, dequantized(c, c.input(3), 4, 5, -1));
  return {requantize(y, encoding_along(y, -2, c.input(6), c.input(7)))};
}

Operands qlinear_conv(const Call& c) { return {quantized_convolution(c, c.input(0))}; }

/// Casting rounds to the nearest power of two, so the other modes correct it by one step.
Expr cast_to_exponent(const Call& c, Expr x) {
  const std::string mode = c.choice("round_mode", {"up", "nearest", "down"});
  const ValueRange range = value_range(DType::F8E8M0);
  const Expr inside = clamp(abs(x), range.low, range.high);
  Expr power = cast(cast(inside, DType::F8E8M0), x.dtype());
  if (mode == "up") power = where(power < inside, power * 2.0, power);
  if (mode == "down") power = where(power > inside, power * 0.5, power);
  if (!c.flag("saturate", true)) power = where(equal(inside, abs(x)), power, NAN);
  return cast(power, DType::F8E8M0);
}

}  // namespace

Encoding encoding_along(Expr x, int64_t axis, Expr scale, Expr zero_point) {
  return {shaped_along(scale, x, axis, "the scale"),
          shaped_along(zero_point, x, axis, "the zero point")};
}

Expr quantize(Expr x, const Encoding& encoding, DType type, bool saturate) {
  return x.emitter().add(ir::Quantize{encoding.blocks, saturate},
                         with_parameters(cast(x, DType::F32), encoding, type));
}

Expr requantize(Expr y, const Encoding& encoding, DType type) {
  y.value()->sensitivity = ir::Sensitivity::Jump;
  return quantize(y, encoding, type);
}

Expr dequantize(Expr codes, const Encoding& encoding, DType type) {
  return codes.emitter().add(ir::Dequantize{encoding.scale ? type : DType::I32, encoding.blocks},
                             with_parameters(codes, encoding, codes.dtype()));
}

Encoding dynamic_encoding(Expr x) {
  x = cast(x, DType::F32);
  const ir::Axes all = axis_range(0, x.rank());
  const Expr low = minimum(reduce(ReduceKind::Min, x, all, false), number(x, 0));
  const Expr range = maximum(reduce(ReduceKind::Max, x, all, false), 0) - low;
  const Expr scale = where(range > 0.0, range, 1) / 255.0;
  return {scale, quantize(-low, {scale})};
}

Expr dequantized(const Call& call, Expr codes, int scale, int zero_point, int64_t axis) {
  return dequantize(codes, encoding_along(codes, axis, scale < 0 ? Expr() : call.input(scale),
                                          zero_point < 0 ? Expr() : call.optional(zero_point)));
}

Expr quantized_convolution(const Call& c, Expr x) {
  x = dequantized(c, x, 1, 2, 1);
  Expr y = convolve(c, x, dequantized(c, c.input(3), 4, 5, 0));
  if (const Expr bias = c.optional(8)) {
    const Expr scale = reshape(cast(c.input(1), DType::F32), {}) * cast(c.input(4), DType::F32);
    y = add_bias(y, dequantize(bias, encoding_along(bias, 0, scale, {})));
  }
  return requantize(y, encoding_along(y, 1, c.input(6), c.input(7)));
}

Operands quantize_linear(const Call& c) {
  Expr x = c.input(0);
  Encoding encoding = linear_encoding(c);
  const DType type = c.dtype("output_dtype", c.optional(2) ? c.input(2).dtype() : DType::U8);
  if (encoding.zero_point && encoding.zero_point.dtype() != type)
    fail<ModelError>("output_dtype is {}, but the zero point is {}", to_string(type),
                     to_string(encoding.zero_point.dtype()));
  // Runtimes divide in fp32 whatever the scale's type, unless the node asks for less.
  if (const DType precision = c.dtype("precision", DType::F32); is_half(precision)) {
    const auto [axis, size] = encoding.blocks;
    Expr scale = cast(encoding.scale, DType::F32);
    if (size > 1)
      scale = remap_axis(scale, axis, x.dim(axis), [&](auto& i) { return floor_div(i, size); });
    x = round_to(cast(x, DType::F32) / scale, precision);
    encoding.scale = number(scale, 1);
  }
  return {quantize(x, encoding, type, c.flag("saturate", true))};
}

Operands dequantize_linear(const Call& c) {
  const DType type = c.dtype("output_dtype", holding_type(c.input(1).dtype()));
  return {dequantize(c.input(0), linear_encoding(c), type)};
}

Expr cast_by_attributes(const Call& c, Expr x, DType to) {
  if (!is_narrow(to)) return round_to(x, to);
  if (is_integer(to)) return cast(is_float(x.dtype()) ? cast(x, DType::I32) : x, to);
  x = cast(x, working_type(x.dtype()));
  if (to == DType::F8E8M0) return cast_to_exponent(c, x);
  const ValueRange range = value_range(to);
  return cast(c.flag("saturate", true) ? clamp(x, range.low, range.high) : x, to);
}

Operators quantization_operators() {
  Operators all = microsoft_quantization_operators();
  all.insert(all.end(), {
                            {"ConvInteger", 10, conv_integer},
                            {"DequantizeLinear", 10, dequantize_linear},
                            {"DynamicQuantizeLinear", 11, dynamic_quantize},
                            {"MatMulInteger", 10, matmul_integer},
                            {"QLinearConv", 10, qlinear_conv},
                            {"QLinearMatMul", 10, qlinear_matmul},
                            {"QuantizeLinear", 10, quantize_linear},
                        });
  return all;
}

}  // namespace plumb::import
