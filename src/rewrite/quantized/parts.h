#pragma once

#include "rewrite/quantized.h"

/// What the files of this folder share.
namespace plumb::rewrite {

// The positions of a Quantize's or a Dequantize's operands.
inline constexpr int kZeroPoint = 1;
inline constexpr int kScale = 2;

// ---- Questions (operands.cpp)

/// The value of all elements of a constant of any size, if they are equal.
std::optional<double> uniform_value(const Value* value);

/// Whether each sum of the product meets only one of this operand's zero points, or scales.
bool has_one_for_each_sum(const Node& product, const QuantizedOperand& found, int parameter);

// ---- Building. Each gives a constant if its operands are constants (lower.cpp).

Value* compute(Builder& b, ScalarOp op, const Values& operands);
Value* converted(Builder& b, Value* x, DType to);
/// Adds zeros at the end of an axis.
Value* pad_axis(Builder& b, Value* x, int axis, const Size& extent);
/// A Dequantize's codes less its zero point.
Value* centre(Builder& b, const Node& dequantize, DType type);
/// A scale or a zero point of this operand, arranged to broadcast to the product's result.
Value* along_result(Builder& b, const Node& product, const QuantizedOperand& found, Value* values);

// ---- Signs (signs.cpp)

/// Integer codes less `offset`, in a type that holds them.
Constant shifted_codes(const Constant& codes, int offset, DType to);
/// U8 less 128 as I8, or I8 plus 128 as U8.
Value* with_other_sign(Builder& b, Value* codes);
/// Has each Quantize give U8 or I8, whichever suits the products that read it.
void choose_signs(ir::Graph& graph, const Target& target);

// ---- Products

/// Whether the target's kernels multiply these codes as they are (code_products.cpp).
bool takes_codes(const QuantizedProduct& product, const Target& target);
/// The sums of the products of the codes less their zero points: I32, or F32 for float codes.
Value* multiply_codes(Builder& b, const QuantizedProduct& product, const Target& target);

/// The same sums from float kernels, given the codes less their zero points in F32. If the codes
/// are integers the sums are exact, and may be of an integer type (exact_sums.cpp).
Value* sum_codes(Builder& b, const QuantizedProduct& product, Value* left, Value* right,
                 const Target& target);

/// The result of a node that keeps_weights_packed (packed_weights.cpp).
Value* multiply_packed_weights(Builder& b, const Node& node);

}  // namespace plumb::rewrite
