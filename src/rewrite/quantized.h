#pragma once

#include <optional>

#include "rewrite/match.h"
#include "rewrite/target.h"

/// What becomes of Quantize and Dequantize: products that read codes, and elementwise work.
namespace plumb::rewrite {

/// A longer sum of 8-bit products might not fit an I32.
inline constexpr int64_t kLongestSumOfCodes = INT32_MAX / (255 * 255);

/// Whether the node gives its operand's elements and zeros, which it can do to codes as well.
bool moves_codes(const Node& node);

/// An operand of a product that is codes of 8 bits or fewer, with one scale for each sum.
struct QuantizedOperand {
  Node* dequantize;
  Nodes views;  ///< What leads from its result to the product, in order.
  int side;     ///< Its position among the product's operands.

  DType type() const { return dequantize->inputs[0]->dtype(); }
};

/// A Conv or MatMul of two such operands. It can sum the products of their codes, and scale after.
struct QuantizedProduct {
  Node* node;
  QuantizedOperand left, right;
};
std::optional<QuantizedProduct> as_quantized_product(Node& node);

/// A matrix [K, N] that is the Dequantize of constants, or its transpose, with no block across N.
struct QuantizedWeights {
  Node* dequantize;
  int summed_axis;  ///< Of the codes.
};
std::optional<QuantizedWeights> as_quantized_weights(const Value* matrix);
/// Whether two such matrices differ only in their number of columns and in their values.
bool are_alike(const QuantizedWeights& a, const QuantizedWeights& b);
/// Such matrices, all alike, side by side as one.
Value* join_columns(Builder& b, const Values& matrices);

/// Whether the node is a MatMul whose weights the target's kernels dequantise as they go.
bool keeps_weights_packed(const Node& node, const Target& target);

/// Whether a product will read the codes of this Dequantize, and not its result.
bool has_its_codes_read(const Node& dequantize, const Target& target);

/// Each gives the node's result by other operators, or as a constant if its operands are constants.
Value* lower_quantize(Builder& b, const Node& node);
Value* lower_dequantize(Builder& b, const Node& node);

/// Replaces every Quantize and Dequantize of the graph, though not of its regions.
void lower_quantization(ir::Graph& graph, const Target& target);

}  // namespace plumb::rewrite
