#pragma once

#include <span>

#include "backend/cpu/simd/simd.h"
#include "plumb/dtype.h"

/// The inner loops for quantised tensors, compiled once per instruction set.
namespace plumb::backend::cpu {

/// Each gives null for a type that it has no loop for.
struct CodeMaps {
  /// (x, scale, zero point), all F32, to round(x / scale) + zero point, saturated to U8 or I8.
  MapFunction (*quantize)(DType to);
  /// (U8 or I8 codes, zero point, scale) to (codes - zero point) * scale, in F32.
  MapFunction (*dequantize)(DType from);
  /// (I32 sums, I32 offset, scale, bias, floor) to max((sums - offset) * scale + bias, floor).
  MapFunction rescale;
  /// Rescales and then quantises, and so takes a further scale and zero point.
  MapFunction (*requantize)(DType to);
  /// From U8 or I8 to I32 or F32.
  MapFunction (*convert)(DType from, DType to);
  MapFunction (*find)(ir::ScalarOp op, DType type);
  /// Adds up each row of a wide I32 plane, with wrapping.
  void (*sum_rows)(Plane x, int32_t* out, Extent extent);
  /// out[r * out_stride + c] is the largest x[r * stride + c + tap] over the taps, or 0 of none.
  void (*pool_bytes)(const uint8_t* x, int64_t stride, std::span<const int64_t> taps, uint8_t* out,
                     int64_t out_stride, Extent extent);
};
const CodeMaps& code_maps();

/// One panel of weights that stay packed. A word holds the codes of one column at neighbouring
/// depths, the first in its lowest bits.
struct PackedPanel {
  const int32_t* words;      ///< [depth / codes in a word, panel_width]
  const float* scales;       ///< [depth / block, panel_width]
  const float* zero_points;  ///< Likewise, or null.
  int64_t block;
  int bits;
};

struct CodeProducts {
  /// Products of words, each of four codes along the depth; those of the right operand are signed.
  /// They treat the words, the first addend and the results as I32, and do no more of a Finish.
  /// In a ChannelProduct x is bytes, w is I32, and there are no sources and no addends.
  VectorProducts unsigned_left;
  VectorProducts signed_left;
  /// As unsigned_left, if the two codes in each half of a right word have sizes that add up to 128
  /// or less. Without VNNI it is twice as fast.
  VectorProducts small_right;
  /// Whether they are faster than products of floats.
  bool are_fast;

  /// Writes the weights at depths [first, first + extent.rows) as dense rows. The depths are
  /// multiples of 16, and the columns are whole vectors.
  void (*expand)(const PackedPanel& panel, int64_t first, Extent extent, float* out);
  /// out [rows, panel_width] = a [rows, depth] times the panel, dequantised in registers.
  void (*multiply_packed)(Rows a, int64_t rows, int64_t depth, const PackedPanel& panel, float* out,
                          int64_t out_stride);
};
const CodeProducts& code_products();

}  // namespace plumb::backend::cpu
