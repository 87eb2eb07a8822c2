#pragma once

#include "ir/graph.h"

namespace plumb::plan {

/// Whether the node becomes a matrix kernel with an epilogue.
inline bool is_product(const ir::Node& node) {
  return node.is<ir::Conv>() || node.is<ir::MatMul>();
}

/// The type that a product takes its operands in whatever the precision, if it has one.
inline std::optional<DType> fixed_operands(const ir::Node& node) {
  if (const auto* conv = node.as<ir::Conv>()) return conv->operands;
  const auto* product = node.as<ir::MatMul>();
  return product ? product->operands : std::nullopt;
}

}  // namespace plumb::plan
