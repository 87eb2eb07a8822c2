#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "backend/cpu/simd/plane.h"
#include "ir/scalar_op.h"

/// The fp32 inner loops, compiled once per instruction set. Each table is the one for this CPU.
namespace plumb::backend::cpu {

struct VectorMaps {
  const char* target;
  /// Null for an operator that has no vector form.
  MapFunction (*find)(ir::ScalarOp op);
  /// Combines each row's columns by Add, Min or Max. The plane is wide.
  void (*fold_rows)(ir::ScalarOp op, Plane x, float* out, Extent extent);
  /// x = x * scale + bias; gives the largest, and may pass over NaNs. `bias` may be null.
  float (*scale_and_max)(float* x, float scale, const float* bias, int64_t count);
  /// x = exp(x - shift), where no x is above the shift; gives the sum.
  float (*exp_and_sum)(float* x, float shift, int64_t count);
  /// Lists the positions at which sign * x <= bound does not hold, and gives how many there are.
  int64_t (*find_beyond)(const float* x, int32_t count, float sign, float bound, int32_t* found);
  /// out[c * out_stride + r] = in[r * in_stride + c], for any 4-byte elements.
  void (*transpose)(const float* in, int64_t in_stride, float* out, int64_t out_stride,
                    Extent extent);
};
const VectorMaps& vector_maps();

struct Rows {
  const float* data = nullptr;
  int64_t stride = 0;
};

/// clamp(x, low, high) as in ReLU and ReLU6, or x * clamp(x * scale + shift, low, high) as in hard
/// swish. Each step rounds, as it would by itself, and the defaults change nothing.
struct Ramp {
  enum class Form : uint8_t { Identity, Clamp, Gated };
  Form form = Form::Identity;
  float scale = 1;
  float shift = -0.0F;
  float low = -INFINITY;
  float high = INFINITY;
};

/// What happens to sums while they are still in registers: out = ramp(sums + addends...).
struct Finish {
  static constexpr int kAddends = 3;

  std::array<Rows, kAddends> addends;  ///< Added in order; null ones are skipped.
  Ramp ramp;
  float* out = nullptr;
  int64_t stride = 0;
  /// Where tails are masked, columns from this one on are neither read nor written.
  int64_t cols = INT64_MAX;

  Finish from_row(int64_t row) const {
    Finish moved = *this;
    for (Rows& addend : moved.addends) addend.data += row * addend.stride;
    moved.out += row * stride;
    return moved;
  }
};

/// The most rows that one pass over a packed block serves.
inline constexpr int64_t kStripRows = 6;

/// Rows that are each made of `count` pieces from anywhere in memory.
struct Pieces {
  const float* const* starts = nullptr;  ///< [count, stride]
  int64_t stride = 0;
  const int64_t* lengths = nullptr;
  int64_t count = 0;
};

/// A panel of so few columns would leave most lanes idle, so vectors run along its depth instead.
constexpr bool is_narrow(int64_t cols, int64_t depth, int64_t lanes) {
  return cols <= 4 && cols < lanes && depth >= 48;
}

/// a [rows, depth] times a block of panels, each [depth, panel_width] but the last. That one has
/// the columns that remain, padded to whole vectors, which are read and written; if it is narrow it
/// is [columns, depth] instead, and takes no ramp.
struct BlockProduct {
  Rows a;
  const float* panels;
  int64_t depth;
  Extent extent;
  Pieces pieces;  ///< Stands for `a`, if there are any.
  /// Worth fetching into the cache meanwhile; multiply_block leaves what it did not get to.
  const char* upcoming = nullptr;
  int64_t upcoming_bytes = 0;
};

/// out[pixel, channel] = the sum over taps of x[pixel * x.stride + tap.x + channel] * w[tap.w +
/// channel]. There are at least as many channels as lanes.
struct ChannelProduct {
  struct Tap {
    int64_t x;
    int64_t w;
  };
  Rows x;
  const float* w;
  const Tap* taps;
  int64_t tap_count;
  Extent extent;
  /// If not null, filters read several channels each: the sum is also over j < group_channels, of
  /// x[... + sources[channel] + j] * w[tap.w + j * w_stride + channel]. The channels that one
  /// vector of filters reads fit one vector, and x has `x_channels`.
  const int32_t* sources = nullptr;
  int64_t group_channels = 1;
  int64_t w_stride = 0;
  int64_t x_channels = 0;
};

struct VectorProducts {
  int64_t lanes;
  int64_t panel_width;
  void (*multiply_block)(BlockProduct& product, const Finish& finish);
  void (*multiply_channels)(const ChannelProduct& product, const Finish& finish);
  bool has_narrow_panels = true;
  const char* prefix = "";   ///< Of the names of tactics that use these.
  bool masks_tails = false;  ///< See Finish::cols.
};
const VectorProducts& vector_products();

}  // namespace plumb::backend::cpu
