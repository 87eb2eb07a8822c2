#pragma once

#include "ir/graph.h"

namespace plumb::plan {

/// Whether the node becomes a matrix kernel with an epilogue.
inline bool is_product(const ir::Node& node) {
  return node.is<ir::Conv>() || node.is<ir::MatMul>();
}

/// Whether both operands of a product are codes, which it takes in their own types.
inline bool multiplies_codes(const ir::Node& node) {
  if (const auto* conv = node.as<ir::Conv>()) return conv->of_codes;
  const auto* product = node.as<ir::MatMul>();
  return product && product->of_codes;
}

/// The type that a product takes its left operand in whatever the precision, if it has one.
inline std::optional<DType> fixed_operands(const ir::Node& node) {
  if (multiplies_codes(node)) return node.inputs[0]->dtype();
  if (const auto* conv = node.as<ir::Conv>()) return conv->operands;
  const auto* product = node.as<ir::MatMul>();
  return product ? product->operands : std::nullopt;
}

}  // namespace plumb::plan
