#include <algorithm>

#include "core/half.h"
#include "reference/elementwise.h"
#include "reference/gemm.h"
#include "reference/operators.h"
#include "reference/window.h"

namespace plumb::reference {
namespace {

/// A scale or zero point (0 if omitted), shaped to broadcast against `shape` along `axis`.
Tensor parameter(const Call& call, int input, const Shape& shape, int64_t axis) {
  if (!call.has(input)) return Tensor::scalar(0.0);
  const Tensor values = call.real(input);
  if (values.count() == 1) return values.reshaped({});
  const int rank = static_cast<int>(shape.size()), along = wrap_axis(axis, rank);
  if (const int64_t block = call.int_attribute("block_size", 0); block > 0) {
    require_shape(values, with_extent(shape, along, (shape[along] - 1) / block + 1),
                  "a scale or zero point");
    Ints blocks = iota(0, shape[along]);
    for (int64_t& index : blocks) index /= block;
    return take(values, along, blocks);
  }
  if (values.rank() > 1) return broadcast_to(values, shape);
  require_shape(values, {shape[along]}, "a scale or zero point");
  return values.reshaped(with_extent(Shape(rank, 1), along, shape[along]));
}

/// The input less its zero point.
Tensor centred(const Call& call, int input, int zero_point, int64_t axis) {
  return zip_reals(
      call.real(input), parameter(call, zero_point, call.shape(input), axis),
      [](double x, double zero) { return x - zero; }, call.threads);
}

/// The quotient is taken in `precision`, where a tie is a tie. Conversion to the type saturates.
Tensor quantized(const Tensor& x, const Tensor& scale, const Tensor& zero, DType precision,
                 int threads) {
  const Tensor steps = zip_reals(x, scale, [](double a, double b) { return a / b; }, threads);
  return zip_reals(
      rounded_to(steps, precision), zero, [](double a, double b) { return std::nearbyint(a) + b; },
      threads);
}

void quantize_linear(Call& call) {
  const int64_t axis = call.int_attribute("axis", 1);
  const DType type = call.has(2) ? call.type(2) : call.type_attribute("output_dtype", DType::U8);
  const DType precision =
      call.type_attribute("precision", is_float(call.type(1)) ? call.type(1) : DType::F64);
  // Which step a value falls on is decided on the operands as the model's types hold them.
  const Tensor scale = rounded_to(parameter(call, 1, call.shape(0), axis), call.type(1));
  call.give(quantized(rounded_to(call.real(0), call.type(0)), scale,
                      parameter(call, 2, call.shape(0), axis), precision, call.threads),
            type);
}

void dequantize_linear(Call& call) {
  const int64_t axis = call.int_attribute("axis", 1);
  call.give(
      multiply(centred(call, 0, 2, axis), parameter(call, 1, call.shape(0), axis), call.threads),
      call.type_attribute("output_dtype", call.type(1)));
}

void dynamic_quantize_linear(Call& call) {
  const Tensor x = call.real(0);
  double low = 0, high = 0;
  for (const double value : x.values<double>()) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  const double range = high == low ? 1 : round_to(DType::F32, high - low);
  const Tensor scale = Tensor::scalar(round_to(DType::F32, range / 255));
  const Tensor zero =
      quantized(Tensor::scalar(-low), scale, Tensor::scalar(0.0), DType::F32, 1).to(DType::U8);
  call.give(quantized(x, scale, zero.to(DType::F64), DType::F32, call.threads), DType::U8);
  call.give(scale, DType::F32);
  call.give(zero, DType::U8);
}

// Sums of products of 8-bit integers are exact in float64.

Tensor integer_matmul(const Call& call, int b, int a_zero, int b_zero) {
  return matmul(centred(call, 0, a_zero, -2), centred(call, b, b_zero, -1), call.threads);
}

Tensor integer_conv(const Call& call, int w, int x_zero, int w_zero, const Tensor& bias) {
  return convolve(call, centred(call, 0, x_zero, 1), centred(call, w, w_zero, 0), bias);
}

void requantize(Call& call, const Tensor& sums, int left_axis, int right_axis) {
  const Shape& shape = sums.shape();
  const Tensor scale =
      multiply(parameter(call, 1, shape, left_axis), parameter(call, 4, shape, right_axis), 1);
  call.give(quantized(multiply(sums, scale, call.threads), parameter(call, 6, shape, left_axis),
                      parameter(call, 7, shape, left_axis), DType::F64, call.threads),
            call.type(7));
}

}  // namespace

Operators quantize_operators() {
  return {
      {"ConvInteger",
       [](Call& call) { call.give(integer_conv(call, 1, 2, 3, {}).to(DType::I64), DType::I32); }},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger",
       [](Call& call) { call.give(integer_matmul(call, 1, 2, 3).to(DType::I64), DType::I32); }},
      {"QLinearConv",
       [](Call& call) {
         requantize(call, integer_conv(call, 3, 2, 5, call.has(8) ? call.real(8) : Tensor()), 1, 1);
       }},
      {"QLinearMatMul",
       [](Call& call) { requantize(call, integer_matmul(call, 3, 2, 5), -2, -1); }},
      {"QuantizeLinear", quantize_linear},
  };
}

}  // namespace plumb::reference
