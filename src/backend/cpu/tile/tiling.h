#pragma once

#include "backend/cpu/tile/program.h"

namespace plumb::backend::cpu {

/// A few tiles of this many floats stay in the first-level cache together.
inline constexpr int64_t kTileElements = 2048;

/// Sets the tile's axes and extent, from the sizes alone.
void choose_tile(BoundProgram& bound);
/// The same, along kept axes alone.
void choose_tile_of_results(BoundProgram& bound);

/// The tiles along the kept axes, or along the reduced ones, in row-major order.
class TileWalk {
 public:
  TileWalk(const BoundProgram& bound, bool reduced);

  int64_t count() const { return count_; }
  /// Sets these axes' part of the origin and of the extent of tile i.
  void seek(int64_t i, std::span<int64_t> origin, Extent& tile) const;

 private:
  struct Axis {
    int id;
    int64_t tiles = 0;
    /// Of the tiles along the rows or the columns, and then the end. Other axes go one by one.
    std::vector<int64_t> starts;
  };
  const BoundProgram& bound_;
  std::vector<Axis> axes_;  ///< Fastest first.
  int64_t count_ = 1;
};

}  // namespace plumb::backend::cpu
