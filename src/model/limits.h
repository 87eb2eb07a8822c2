#pragma once

#include <cstdint>

/// What a model may hold. Each limit is far above real use, and low enough that a file past it is
/// refused before it has cost much time or memory.
namespace plumb::model::limits {

/// Subgraphs and function calls within one another.
inline constexpr int kNesting = 64;
inline constexpr int kRank = 32;
/// After functions are inlined; each call counts as one too.
inline constexpr int64_t kNodes = 500'000;
/// Inputs, outputs, attributes and initializers, of all nodes and graphs together.
inline constexpr int64_t kEntries = 4'000'000;
inline constexpr int64_t kTensorElements = int64_t{1} << 40;
/// What sparse tensors and inlined functions may grow to, together.
inline constexpr int64_t kExpandedBytes = int64_t{256} << 20;

}  // namespace plumb::model::limits
