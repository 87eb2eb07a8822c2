#pragma once

#include <string>
#include <vector>

#include "backend/cuda/matrix/family.h"

namespace plumb::backend::cuda::hopper {

using matrix::Demands;
using matrix::Product;

/// How A gets to shared memory: as rows of a matrix; for each tap, as the pixels that it meets; or
/// once for all taps, as the rectangle of the image that a tile depends on.
enum class Gather : uint8_t { Rows, Pixels, Patch };

/// The operand whose tiles a pair of thread blocks fetch together.
enum class Share : uint8_t { None, A, B };

/// The choices that tell one tactic from another.
struct Config {
  Gather gather = Gather::Rows;
  int blocks = 1;     ///< Of 64 rows, to a warpgroup.
  int groups = 1;     ///< Warpgroups to a team, which makes one tile at a time.
  int teams = 1;      ///< To a thread block.
  int columns = 32;   ///< Of a tile.
  int chunk = 64;     ///< Channels to a box, which is one copy of A.
  int boxes = 1;      ///< To a step of the main loop.
  int split = 1;      ///< Thread blocks to a sum.
  int occupancy = 1;  ///< Thread blocks that a multiprocessor has room for, at least.
  Share share = Share::None;
  int blocks_across = 1;    ///< Of a patch, whose blocks are 8 by 8 pixels.
  int fold = 1;             ///< Output rows that one row of a patch's tile makes, side by side.
  bool line = false;        ///< The patch is part of one row, and its blocks are 64 by 1 pixels.
  bool transforms = false;  ///< A further warpgroup applies the prologue to what is loaded of A.

  int rows() const { return 64 * blocks * groups; }
  int warpgroups() const { return groups * teams; }
  int accumulators() const { return blocks * columns / 2; }
  int cluster() const { return share == Share::None ? split : 2; }
  /// A patch's tile, in output pixels.
  int width() const { return line ? rows() : 8 * blocks_across; }
  int height() const { return rows() / width() * fold; }

  /// "wgmma-128x128-g1t2-pair-b".
  std::string name() const;
};

/// The most terms of fp8 that the tensor cores add up by themselves.
inline constexpr int kLongestPart = 256;
/// Whether the tensor cores keep too few bits of its sums, which must then be added up in parts.
inline bool sums_in_parts(const Product& product) {
  return is_narrow(product.dtype) && product.channels.bounds().hi > kLongestPart / product.taps();
}

/// The copies of A that one chunk of channels takes. A patch is flat, so a volume needs one for
/// each of the window's layers.
inline int64_t boxes_per_chunk(const Product& product, const Config& config) {
  return config.gather == Gather::Patch ? product.window_depth() : product.taps();
}

/// The configurations that could suit a product, at one size or another.
std::vector<Config> configs_for(const Product& product, const Demands& demands, bool transforms);

}  // namespace plumb::backend::cuda::hopper
