#pragma once

#include <string_view>

#include "ir/graph.h"

/// Finds the float values that no optimisation may round or regroup. docs/accuracy.md states the
/// promise, and docs/internals/architecture.md the reasons.
namespace plumb::rewrite {

/// Sets Value::sensitivity throughout the graph and its regions. It runs once, before rewriting;
/// whatever replaces a node then hands its mark to the new nodes.
void mark_sensitive_values(ir::Graph& graph);

/// The strongest mark among the node's results.
ir::Sensitivity sensitivity_of(const ir::Node& node);
void raise_sensitivity(ir::Node& node, ir::Sensitivity mark);

/// Whether the node must be computed as the model writes it.
inline bool is_as_written(const ir::Node& node) {
  return sensitivity_of(node) >= ir::Sensitivity::Integers;
}

/// Whether only the value's type is protected, and not the steps that make it.
inline bool protects_type_alone(ir::Sensitivity mark) {
  return mark == ir::Sensitivity::Data || mark == ir::Sensitivity::Logarithm;
}

/// Whether the model masks the node's result, or looks for NaN or Inf in what is made from it. Such
/// a node may not be given extra weights of 0, which would spread a NaN.
bool may_have_nans_hidden(const ir::Node& node);

/// "on its way to a sine or a cosine".
std::string_view describe(ir::Sensitivity mark);

}  // namespace plumb::rewrite
