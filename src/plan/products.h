#pragma once

#include "ir/graph.h"

namespace plumb::plan {

/// Whether the node becomes a matrix kernel with an epilogue.
inline bool is_product(const ir::Node& node) {
  return node.is<ir::Conv>() || node.is<ir::MatMul>();
}

}  // namespace plumb::plan
