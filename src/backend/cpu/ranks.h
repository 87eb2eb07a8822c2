#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

/// A rank packs a float and its position into one integer, so that ranks go up in the order of a
/// stable sort. NaN is largest, and the zeros are equal.
namespace plumb::backend::cpu {

/// Positions are below this.
inline constexpr int64_t kRankedPositions = int64_t{1} << 32;

inline uint64_t rank_of(float x, int64_t position, bool largest_first) {
  constexpr uint32_t kSign = uint32_t{1} << 31;
  const auto bits = std::bit_cast<uint32_t>(x + 0.0F);
  const uint32_t key = std::isnan(x) ? UINT32_MAX : bits ^ ((0 - (bits >> 31)) | kSign);
  return uint64_t{largest_first ? ~key : key} << 32 | static_cast<uint64_t>(position);
}

inline int64_t position_of(uint64_t rank) { return static_cast<uint32_t>(rank); }

}  // namespace plumb::backend::cpu
