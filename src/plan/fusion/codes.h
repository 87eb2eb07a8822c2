#pragma once

#include <functional>

#include "ir/graph.h"

namespace plumb::plan {

/// Whether the node begins to dequantise 8-bit codes for readers that are all in later kernels.
/// Those then load the codes and dequantise for themselves, so that no floats are stored.
///
/// `is_later` says whether a value from before the node depends on a later kernel than the codes'.
bool is_dequantized_later(const ir::Graph& graph, const ir::Node& node,
                          const std::function<bool(const ir::Value&)>& is_later);

}  // namespace plumb::plan
