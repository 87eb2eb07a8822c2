#pragma once

#include <optional>

#include "rewrite/match.h"
#include "rewrite/target.h"

/// What becomes of Quantize and Dequantize on a device whose matrix kernels take only floats.
namespace plumb::rewrite {

/// An operand of a product that is codes of 8 bits or fewer, with one scale for each sum.
struct QuantizedOperand {
  Node* dequantize;
  Nodes views;  ///< What leads from its result to the product, in order.
};

/// A Conv or MatMul of two such operands. It can sum the products of their codes, and scale after.
struct QuantizedProduct {
  Node* node;
  QuantizedOperand left, right;
};
std::optional<QuantizedProduct> as_quantized_product(Node& node);
/// Whether the result of this Dequantize is an operand of such a product.
bool feeds_quantized_product(const Node& dequantize);

/// The product of `left` and `right`, which are the operands' codes less their zero points, in F32.
/// If the codes are integers the sums are exact, and may be of an integer type.
Value* sum_codes(Builder& b, const QuantizedProduct& product, Value* left, Value* right,
                 const Target& target);

/// Each gives the node's result by other operators, or as a constant if its operands are constants.
Value* lower_quantize(Builder& b, const Node& node);
Value* lower_dequantize(Builder& b, const Node& node);

/// Replaces every Quantize and Dequantize of the graph, though not of its regions.
void lower_quantization(ir::Graph& graph, const Target& target);

}  // namespace plumb::rewrite
