#include "reference/quantize.h"

#include <algorithm>

#include "core/half.h"
#include "reference/elementwise.h"
#include "reference/gemm.h"
#include "reference/operators.h"
#include "reference/window.h"

namespace plumb::reference {
namespace {

Tensor difference(const Tensor& a, const Tensor& b, int threads) {
  return zip_reals(a, b, [](double x, double y) { return x - y; }, threads);
}

Tensor within_range_of(const Tensor& x, DType type, int threads) {
  const double largest = float_format(type).largest;
  return map_reals(x, [=](double v) { return maximum(-largest, minimum(v, largest)); }, threads);
}

double to_power_of_two(double x, std::string_view mode, bool saturate) {
  const FloatFormat format = float_format(DType::F8E8M0);
  const double size = std::clamp(std::abs(x), format.smallest_normal, format.largest);
  if (std::isnan(x) || (size != std::abs(x) && !saturate)) return NAN;
  const double below = std::ldexp(1.0, std::ilogb(size));
  const bool up = mode == "up" ? size > below : mode == "nearest" && size >= 1.5 * below;
  return up ? 2 * below : below;
}

void dynamic_quantize_linear(Call& call) {
  const DynamicCodes found = quantize_dynamically(call.real(0), call.threads);
  call.give(found.codes, DType::U8);
  call.give(found.scale, DType::F32);
  call.give(found.zero_point, DType::U8);
}

// Sums of products of 8-bit integers are exact in float64.

Tensor integer_matmul(const Call& call, int b, int a_zero, int b_zero) {
  return matmul(centred(call, 0, a_zero, -2), centred(call, b, b_zero, -1), call.threads);
}

void conv_integer(Call& call) {
  const Tensor sums = convolve(call, centred(call, 0, 2, 1), centred(call, 1, 3, 0), {});
  call.give(sums.to(DType::I64), DType::I32);
}

Tensor requantized(const Call& call, const Tensor& sums, int left_axis, int right_axis) {
  const Shape& shape = sums.shape();
  const Tensor scale =
      multiply(parameter(call, 1, shape, left_axis), parameter(call, 4, shape, right_axis), 1);
  return quantized(multiply(sums, scale, call.threads), parameter(call, 6, shape, left_axis),
                   parameter(call, 7, shape, left_axis), call.type(7), DType::F64, call.threads);
}

}  // namespace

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

Tensor centred(const Call& call, int codes, int zero_point, int64_t axis) {
  return difference(call.real(codes), parameter(call, zero_point, call.shape(codes), axis),
                    call.threads);
}

Tensor dequantized(const Call& call, int codes, int scale, int zero_point, int64_t axis) {
  call.value(scale);  // It has no default.
  return multiply(centred(call, codes, zero_point, axis),
                  parameter(call, scale, call.shape(codes), axis), call.threads);
}

Tensor quantized(const Tensor& x, const Tensor& scale, const Tensor& zero, DType type,
                 DType precision, int threads, bool saturate) {
  const Tensor steps =
      rounded_to(zip_reals(x, scale, [](double a, double b) { return a / b; }, threads), precision);
  if (is_float(type)) {
    const Tensor shifted = add(steps, zero, threads);
    return rounded_to(saturate ? within_range_of(shifted, type, threads) : shifted, type);
  }
  // Conversion to an integer type saturates.
  return rounded_to(
      zip_reals(
          steps, zero, [](double a, double b) { return std::nearbyint(a) + b; }, threads),
      type);
}

DynamicCodes quantize_dynamically(const Tensor& given, int threads) {
  const Tensor x = rounded_to(given, DType::F32);
  double low = 0, high = 0;
  for (const double value : x.values<double>()) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  const double range = high == low ? 1 : round_to(DType::F32, high - low);
  const Tensor scale = Tensor::scalar(round_to(DType::F32, range / 255));
  const Tensor zero =
      quantized(Tensor::scalar(-low), scale, Tensor::scalar(0.0), DType::U8, DType::F32, 1);
  return {quantized(x, scale, zero, DType::U8, DType::F32, threads), scale, zero};
}

Tensor quantized_convolution(const Call& call, const Tensor& x) {
  const Tensor sums = convolve(call, difference(x, parameter(call, 2, x.shape(), 1), call.threads),
                               centred(call, 3, 5, 0), call.has(8) ? call.real(8) : Tensor());
  return requantized(call, sums, 1, 1);
}

void quantize_linear(Call& call) {
  const int64_t axis = call.int_attribute("axis", 1);
  const DType type = call.has(2) ? call.type(2) : call.type_attribute("output_dtype", DType::U8);
  // Which step a value falls on is decided on the operands as the model's types hold them.
  const Tensor scale = rounded_to(parameter(call, 1, call.shape(0), axis), call.type(1));
  call.give(quantized(rounded_to(call.real(0), call.type(0)), scale,
                      parameter(call, 2, call.shape(0), axis), type,
                      call.type_attribute("precision", DType::F32), call.threads,
                      call.flag("saturate", true)),
            type);
}

void dequantize_linear(Call& call) {
  call.give(dequantized(call, 0, 1, 2, call.int_attribute("axis", 1)),
            call.type_attribute("output_dtype", holding_type(call.type(1))));
}

Tensor cast_to_narrow(const Call& call, DType to) {
  if (is_integer(to)) return call.stored(0).to(DType::I32).to(to);
  const bool saturate = call.flag("saturate", true);
  const Tensor x = is_float(call.type()) ? rounded_to(call.real(0), call.type()) : call.real(0);
  if (to != DType::F8E8M0) return (saturate ? within_range_of(x, to, call.threads) : x).to(to);
  const std::string_view mode = call.choice("round_mode", {"up", "nearest", "down"});
  return map_reals(
             x, [&](double v) { return to_power_of_two(v, mode, saturate); }, call.threads)
      .to(to);
}

Operators quantize_operators() {
  Operators all{
      {"ConvInteger", conv_integer},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger",
       [](Call& call) { call.give(integer_matmul(call, 1, 2, 3).to(DType::I64), DType::I32); }},
      {"QLinearConv",
       [](Call& call) { call.give(quantized_convolution(call, call.real(0)), call.type(7)); }},
      {"QLinearMatMul",
       [](Call& call) {
         call.give(requantized(call, integer_matmul(call, 3, 2, 5), -2, -1), call.type(7));
       }},
      {"QuantizeLinear", quantize_linear},
  };
  all.merge(microsoft_quantize_operators());
  return all;
}

}  // namespace plumb::reference
