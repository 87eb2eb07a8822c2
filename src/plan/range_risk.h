#pragma once

#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace plumb::plan {

/// Why 16 bits might not hold a float value.
enum class Risk : uint8_t {
  None,
  Magnitude,  ///< A square, an exponential, a sum, or scaled by a tiny constant.
  Divisor,
  Coordinate,  ///< About to be rounded to a whole number.
  Tiny,        ///< A constant that is all below fp16's normal range.
  Position,    ///< Made from integers, such as positions and angles.
  Huge,        ///< Made from a constant beyond fp16's range.
};

std::string_view describe(Risk risk);

/// Whether even a matrix kernel, which rounds its operands but sums in fp32, has to take it wide.
inline bool widens_products(Risk risk) { return risk >= Risk::Tiny; }

/// Each value's risk, by id, from what the graph shows without running it. Weights are read only
/// if `narrow_range` says that fp16 is in use. Small constants always are: even in bf16, the lowest
/// fp32 value, which masks use, rounds to -inf.
std::vector<Risk> assess_risks(const ir::Graph& graph, bool narrow_range);

}  // namespace plumb::plan
