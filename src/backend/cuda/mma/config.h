#pragma once

#include <string>
#include <vector>

#include "backend/cuda/matrix/family.h"

namespace plumb::backend::cuda::mma {

using matrix::Demands;
using matrix::Family;
using matrix::Product;

/// The unit in which operands are copied.
inline constexpr int kPieceBytes = 16;

/// How A gets to shared memory: as rows of a matrix; for each tap, as the pixels that it meets; or
/// once for all taps, as the rectangle of the image that a tile depends on.
enum class Gather : uint8_t { Rows, Pixels, Patch };

/// How a thread block's warps divide a tile, as tiles.cuh explains.
struct Tiling {
  int blocks;      ///< Of 16 rows, to a warp.
  int columns;     ///< Of a warp.
  int team_warps;  ///< One above the other.
  int teams;       ///< Side by side.
  int groups = 1;  ///< Which take the steps of the sum in turn.
};

/// The choices that tell one tactic from another.
struct Config : Tiling {
  bool tensor_cores = true;
  Gather gather = Gather::Rows;
  int row_bytes = 0;     ///< Of the sum, to a step.
  bool split = false;    ///< Several thread blocks share each sum.
  int chunk_pieces = 1;  ///< Of each pixel, to a patch.
  int patch_width = 8;   ///< Of a patch's tile, in output pixels.
  int fold = 1;          ///< Output rows that one row of a patch's tile makes, side by side.

  int tile_rows() const { return 16 * blocks * team_warps; }
  int tile_columns() const { return columns * teams; }
  int patch_height() const { return tile_rows() / patch_width * fold; }
  int accumulators() const { return blocks * columns / 2; }
  int group_warps() const { return team_warps * teams; }
  int threads() const { return 32 * group_warps() * groups; }
  int step_pieces() const { return row_bytes / kPieceBytes; }

  /// "mma-im2col-128x128x32-w2x2".
  std::string name(const Product& product) const;
};

inline int piece_terms(const Product& product) { return kPieceBytes / product.element_bytes(); }

/// The pieces that a tile sums over for one tap.
inline Size tap_pieces(const Product& product, const Config& config) {
  return ceil_div(product.summed_channels(config.tile_columns()), piece_terms(product));
}

/// The configurations that could suit a product, at one size or another.
std::vector<Config> configs_for(const Family& family, bool tensor_cores);

}  // namespace plumb::backend::cuda::mma
