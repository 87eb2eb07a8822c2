#pragma once

#include <span>

#include "backend/cpu/simd/plane.h"

namespace plumb::backend::cpu {

/// out[r * out_stride + c] is the weighted sum, or the maximum, over the taps of
/// x[first + r * row_stride + c * col_stride + tap.offset]. The columns are a few elements apart.
struct WindowReduction {
  struct Tap {
    int64_t offset;
    float weight;
  };

  bool maximum;
  const float* x;
  int64_t first, row_stride, col_stride;
  std::span<const Tap> taps;
  float* out;
  int64_t out_stride;
  Extent extent;
};

/// out[r * out_stride + c] = x[first + r * row_stride + row_offsets[r] + col_offsets[c]], for any
/// 4-byte elements. The least of col_offsets is 0, and the greatest is below `span`.
struct ColumnGather {
  const float* x;
  int64_t first, row_stride;
  const int64_t* row_offsets;  ///< Null for zeros.
  const int32_t* col_offsets;
  int32_t span;
  float* out;
  int64_t out_stride;
  Extent extent;
};

}  // namespace plumb::backend::cpu
