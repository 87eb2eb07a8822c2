// Products of floats with weights that stay codes in memory.

#include <algorithm>

#include "rewrite/coordinates.h"
#include "rewrite/quantized/parts.h"
#include "rewrite/sensitivity/sensitivity.h"

namespace plumb::rewrite {
namespace {

/// Kernels take the summed axis in steps of this many, each with one scale.
constexpr int64_t kSummedStep = 16;

const ir::Dequantize& op_of(const QuantizedWeights& weights) {
  return *weights.dequantize->as<ir::Dequantize>();
}

const Value* codes_of(const QuantizedWeights& weights) { return weights.dequantize->inputs[0]; }

int64_t depth_of(const QuantizedWeights& weights) {
  return codes_of(weights)->dims()[weights.summed_axis].constant();
}

/// How many terms of a sum share a scale and a zero point.
int64_t block_of(const QuantizedWeights& weights) {
  const auto varies = [&](const Value* parameter) {
    return with_rank(parameter->dims(), 2)[weights.summed_axis] != 1;
  };
  const bool blocked =
      std::ranges::any_of(std::span(weights.dequantize->inputs).subspan(1), varies);
  return blocked ? op_of(weights).blocks.size : depth_of(weights);
}

/// A scale or a zero point with an element for each block of each column, laid out as the codes.
Value* for_each_block(Builder& b, const QuantizedWeights& weights, int parameter) {
  Dims dims = codes_of(weights)->dims();
  dims[weights.summed_axis] = ceil_div(dims[weights.summed_axis], block_of(weights));
  Value* values = weights.dequantize->inputs[parameter];
  return values->dims() == dims ? values : add_folded(b, ir::Broadcast{dims}, {values});
}

}  // namespace

std::optional<QuantizedWeights> as_quantized_weights(const Value* matrix) {
  const auto* transpose = made_by<ir::Transpose>(matrix);
  Node* node = transpose ? operand(matrix)->producer : matrix->producer;
  const auto* op = node->as<ir::Dequantize>();
  if (!op || matrix->rank() != 2 || is_empty(matrix->dims()) || !is_matrix_type(op->to) ||
      !std::ranges::all_of(node->inputs, &Value::constant))
    return {};
  const int summed_axis = transpose ? transpose->perm[0] : 0;
  if (op->blocks.size > 1 && op->blocks.axis != summed_axis) return {};
  return QuantizedWeights{node, summed_axis};
}

bool are_alike(const QuantizedWeights& a, const QuantizedWeights& b) {
  return op_of(a) == op_of(b) && a.summed_axis == b.summed_axis && block_of(a) == block_of(b) &&
         std::ranges::equal(a.dequantize->inputs, b.dequantize->inputs, {}, &Value::dtype,
                            &Value::dtype);
}

Value* join_columns(Builder& b, const Values& matrices) {
  Values codes, zero_points, scales;
  QuantizedWeights weights{};
  for (const Value* matrix : matrices) {
    weights = as_quantized_weights(matrix).value();
    codes.push_back(weights.dequantize->inputs[0]);
    zero_points.push_back(for_each_block(b, weights, kZeroPoint));
    scales.push_back(for_each_block(b, weights, kScale));
  }
  const ir::Concat join{1 - weights.summed_axis};
  Value* all = b.add(op_of(weights), {add_folded(b, join, codes), add_folded(b, join, zero_points),
                                      add_folded(b, join, scales)});
  return weights.summed_axis == 0 ? all : b.transpose(all, {1, 0});
}

bool keeps_weights_packed(const Node& node, const Target& target) {
  if (!node.is<ir::MatMul>() || is_as_written(node) || is_empty(node.inputs[0]->dims()))
    return false;
  const auto weights = as_quantized_weights(node.inputs[1]);
  if (!weights) return false;
  const DType type = codes_of(*weights)->dtype();
  const bool taken =
      bit_size(type) == 8 ? target.int8_weights : bit_size(type) < 8 && target.int4_weights;
  const int64_t block = block_of(*weights);
  return taken && is_integer(type) && block % kSummedStep == 0 && depth_of(*weights) % block == 0;
}

Value* multiply_packed_weights(Builder& b, const Node& node) {
  const QuantizedWeights weights = as_quantized_weights(node.inputs[1]).value();
  const Constant& given = *codes_of(weights)->constant();
  const int bits = bit_size(given.dtype());
  const int offset = is_unsigned(given.dtype()) ? 1 << (bits - 1) : 0;
  const auto by_column = [&](int parameter) {
    Value* values = for_each_block(b, weights, parameter);
    return converted(b, weights.summed_axis == 0 ? values : swap_last_axes(b, values), DType::F32);
  };

  Value* codes = b.literal(shifted_codes(given, offset, bits == 8 ? DType::I8 : DType::I4));
  // Left as a view, since kernels want the summed axis last in memory.
  if (weights.summed_axis == 1) codes = b.transpose(codes, {1, 0});
  Values operands{node.inputs[0], codes, by_column(kScale)};
  if (uniform_value(weights.dequantize->inputs[kZeroPoint]) != offset)
    operands.push_back(
        compute(b, ScalarOp::Sub, {by_column(kZeroPoint), b.scalar(DType::F32, offset)}));
  return b.add(ir::MatMul{.weight_block = block_of(weights)}, operands);
}

}  // namespace plumb::rewrite
