#pragma once

#include <string>

#include "model/graph.h"

namespace plumb::model {

/// The key of every table of operators: "Conv" for a standard operator, and the domain first for
/// any other, as in "com.microsoft.Attention". Two domains may give one name different meanings.
inline std::string operator_name(const Node& node) {
  return node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
}

}  // namespace plumb::model
