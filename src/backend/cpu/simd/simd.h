#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <span>

#include "backend/cpu/simd/plane.h"
#include "backend/cpu/simd/windows.h"
#include "ir/scalar_op.h"

/// The fp32 inner loops, compiled once per instruction set. Each table is the one for this CPU.
namespace plumb::backend::cpu {

struct Rows {
  const float* data = nullptr;
  int64_t stride = 0;
};

/// A step of VectorMaps::chain.
enum class ChainStep : uint8_t { End, Add, Sub, Mul };
inline constexpr int kChainStepBits = 2;

/// Attention's scores of some queries for a block of keys, and those queries' softmax so far.
struct ScoreBlock {
  static constexpr int64_t kMostRows = 12;

  float* scores;  ///< Rows are padded to whole vectors.
  int64_t stride;
  Extent extent;
  float scale;
  Rows bias;  ///< May be null.
  /// Row r sees its first `visible + r` keys.
  int64_t visible;
  float* largest;  ///< For each query, its largest score.
  float* totals;   ///< For each query, a vector whose lanes add up to the sum of its weights.
  float* sums;     ///< For each query, its weighted values: `width` floats, in whole vectors.
  int64_t width;
};

struct VectorMaps {
  const char* target;
  /// Null for an operator that has no vector form.
  MapFunction (*find)(ir::ScalarOp op);
  /// Of (steps, x, a, b...): applies the first step to x and a, the next to the result and b, and
  /// so on, each with its own rounding. `steps` is a whole number with the first in its lowest
  /// bits.
  MapFunction chain;
  /// Combines each row's columns by Add, Min or Max. The plane is wide.
  void (*fold_rows)(ir::ScalarOp op, Plane x, float* out, Extent extent);
  /// Adds up each column's rows. The plane has kWidestVector columns or more, and `out` is apart
  /// from it.
  void (*sum_columns)(Plane x, float* out, Extent extent);
  /// For each row, the sums of x - mean and of its square.
  void (*sum_deviations)(Plane x, const float* means, float* sums, float* squares, Extent extent);
  /// Turns the scores into weights relative to the largest so far, and brings what was summed
  /// before into line with that.
  void (*weigh_scores)(const ScoreBlock& block);
  /// Lists the positions at which sign * x <= bound does not hold, and gives how many there are.
  int64_t (*find_beyond)(const float* x, int32_t count, float sign, float bound, int32_t* found);
  void (*reduce_windows)(const WindowReduction& reduction);

  // These move any 4-byte elements.
  /// out[c * out_stride + r] = in[r * in_stride + c]
  void (*transpose)(const float* in, int64_t in_stride, float* out, int64_t out_stride,
                    Extent extent);
  /// out[r * out_stride + c] = in.data[r * in.stride + offsets[r] + c]; `offsets` may be null.
  void (*copy_rows)(Rows in, const int64_t* offsets, float* out, int64_t out_stride, Extent extent);
  /// Columns that lie close together, as in resizing, are loaded as whole vectors and shuffled.
  void (*gather_columns)(const ColumnGather& gather);
};
const VectorMaps& vector_maps();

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
  /// What is read or written at the same places, now or soon after, and is seldom in the cache.
  std::array<Rows, 3> cold;

  Finish from_row(int64_t row) const {
    Finish moved = *this;
    for (Rows& addend : moved.addends) addend.data += row * addend.stride;
    for (Rows& rows : moved.cold) rows.data += row * rows.stride;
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
  /// Where the pieces start that are all padding. One that is so in every row of a strip is
  /// skipped.
  const float* padding = nullptr;
};

/// A panel of so few columns would leave most lanes idle, so vectors run along its depth instead.
constexpr bool is_narrow(int64_t cols, int64_t depth, int64_t lanes) {
  return cols <= 4 && cols < lanes && depth >= 48;
}

/// A panel of half the full width or less may hold two depths in each vector, as [depth / 2,
/// columns, 2] with the columns padded to half a vector. That wastes fewer lanes, and takes fewer
/// loads.
constexpr bool is_paired(int64_t cols, int64_t panel_width) { return 2 * cols <= panel_width; }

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
  /// `upcoming` is needed after this many rows, and is best fetched no faster than that.
  int64_t upcoming_rows = 1;
  /// What later rows will read of the left operand. Each row here fetches the next
  /// `left_row_bytes`.
  const char* left_ahead = nullptr;
  int64_t left_row_bytes = 0;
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

/// One filter per channel, along a line of the output: out[pixel, channel] is the sum, over the
/// lines and over each tap t whose column = corner + pixel * stride + t * dilation lies in [0,
/// width), of x[line.x + column * pitch + channel] * w[line.w + t * pitch + channel]. There are at
/// least as many channels as lanes.
struct FilterLine {
  /// So many pixels are made together.
  static constexpr int kPixels = 8;

  const float* x;
  const float* w;
  std::span<const ChannelProduct::Tap> lines;
  int64_t corner, width, taps, stride, dilation, pitch;
  Extent extent;
  /// The lines of x that only the next line of the output reads, to be fetched meanwhile.
  Rows upcoming;
  int64_t upcoming_lines = 0;
};

struct VectorProducts {
  int64_t lanes;
  int64_t panel_width;
  void (*multiply_block)(BlockProduct& product, const Finish& finish);
  void (*multiply_channels)(const ChannelProduct& product, const Finish& finish);
  bool has_narrow_panels = true;
  const char* prefix = "";   ///< Of the names of tactics that use these.
  bool masks_tails = false;  ///< See Finish::cols.
  /// If not null, this takes the place of a ChannelProduct without sources.
  void (*filter_line)(const FilterLine& line, const Finish& finish) = nullptr;
  bool has_paired_panels = false;
};
const VectorProducts& vector_products();
/// For products whose pieces are all of an even length. With AVX-512 these have paired panels.
const VectorProducts& paired_products();

}  // namespace plumb::backend::cpu
