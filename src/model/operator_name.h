#pragma once

#include <string>

#include "model/graph.h"

namespace plumb::model {

/// Whether the node names one of TensorRT's plugins. TensorRT finds those by name alone, so
/// exporters give them any domain, or none.
inline bool is_tensorrt_plugin(const Node& node) {
  return node.op_type.ends_with("_TRT") || node.op_type == "GroupNormalizationPlugin" ||
         node.op_type == "ModulatedDeformConv2d";
}

/// The key of every table of operators: "Conv" for a standard operator, and the domain first for
/// any other, as in "com.microsoft.Attention". Two domains may give one name different meanings.
inline std::string operator_name(const Node& node) {
  if (node.domain.empty() || is_tensorrt_plugin(node)) return node.op_type;
  return node.domain + "." + node.op_type;
}

}  // namespace plumb::model
