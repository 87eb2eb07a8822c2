#pragma once

#include "reference/call.h"

/// The parts that quantised operators are written in. All tensors here are float64.
namespace plumb::reference {

/// A scale or zero point (0 if omitted), shaped to broadcast against `shape` along `axis`.
Tensor parameter(const Call& call, int input, const Shape& shape, int64_t axis);
/// Input `codes` less its zero point.
Tensor centred(const Call& call, int codes, int zero_point, int64_t axis);
/// The same, times its scale.
Tensor dequantized(const Call& call, int codes, int scale, int zero_point, int64_t axis);
/// The codes of type `type` for x. The quotient is taken in `precision`, where a tie is a tie.
/// Codes of type F64 are not rounded, which shows how near each came to a midpoint.
Tensor quantized(const Tensor& x, const Tensor& scale, const Tensor& zero, DType type,
                 DType precision, int threads, bool saturate = true);

/// What DynamicQuantizeLinear gives.
struct DynamicCodes {
  Tensor codes, scale, zero_point;
};
DynamicCodes quantize_dynamically(const Tensor& x, int threads);

/// The codes that a QLinearConv gives, for the channels-first codes `x`.
Tensor quantized_convolution(const Call& call, const Tensor& x);
void quantize_linear(Call& call);
void dequantize_linear(Call& call);

/// The first input as a Cast to a narrow type gives it, in that type.
Tensor cast_to_narrow(const Call& call, DType to);

/// Those of ONNX Runtime's domain, com.microsoft.
Operators microsoft_quantize_operators();

}  // namespace plumb::reference
