#pragma once

#include <algorithm>

#include "model/graph.h"

namespace plumb::model {

/// Whether the node makes or reads quantised codes.
inline bool is_quantized(const Node& node) {
  const std::string& type = node.op_type;
  return !node.custom && (type.find("uantize") != type.npos || type.find("Integer") != type.npos ||
                          type.starts_with("QLinear") || type == "QGemm" || type == "QAttention" ||
                          type == "QEmbedLayerNormalization" || type == "MatMulNBits");
}

inline bool is_quantized(const Model& model) {
  return std::ranges::any_of(all_nodes(model),
                             [](const Node* node) { return is_quantized(*node); });
}

}  // namespace plumb::model
