#pragma once

#include "import/operators.h"

/// Every quantised spelling is imported as Dequantize, an ordinary operator, and perhaps Quantize.
namespace plumb::import {

/// What turns a tensor's codes into values. Each member broadcasts to the tensor, or to its blocks.
struct Encoding {
  Expr scale;       ///< None if the values are integers too.
  Expr zero_point;  ///< None for 0.
  ir::Blocks blocks;
};

/// A scale and a zero point that are each per tensor, or a vector along one axis of x, or else
/// broadcast to x as they are.
Encoding encoding_along(Expr x, int64_t axis, Expr scale, Expr zero_point);

/// `type` is that of the codes unless the encoding has a zero point.
Expr quantize(Expr x, const Encoding& encoding, DType type = DType::U8, bool saturate = true);
/// The same, for the result of an operator from codes to codes. That is computed in fp32 under
/// every precision, since the model has no float tensor there for a precision to narrow.
Expr requantize(Expr y, const Encoding& encoding, DType type = DType::U8);
/// `type` is that of the result unless the encoding has no scale, which makes it I32.
Expr dequantize(Expr codes, const Encoding& encoding, DType type = DType::F32);
/// The uint8 encoding that covers all of x, and 0.
Encoding dynamic_encoding(Expr x);

/// An operand's values, where inputs `scale` and `zero_point` of the node (-1 for none) encode it
/// along `axis`.
Expr dequantized(const Call& call, Expr codes, int scale, int zero_point, int64_t axis);
/// The result of a QLinearConv, for channels-first codes `x`.
Expr quantized_convolution(const Call& call, Expr x);
Operands quantize_linear(const Call& call);
Operands dequantize_linear(const Call& call);

/// ONNX's Cast, whose attributes say how a value that a narrow type lacks is rounded.
Expr cast_by_attributes(const Call& call, Expr x, DType to);

/// Those of ONNX Runtime's domain, com.microsoft.
Operators microsoft_quantization_operators();

}  // namespace plumb::import
