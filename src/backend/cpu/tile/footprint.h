#pragma once

#include "backend/cpu/simd/plane.h"
#include "backend/cpu/task.h"

namespace plumb::backend::cpu {

/// The elements of a buffer that a tile's points stand for: a regular grid, with offsets added to
/// it and points masked out. What holds for a whole row or column is kept once for it, so that most
/// irregular footprints still move runs of elements at a time.
class Footprint {
 public:
  /// Room for tiles up to `largest`.
  Footprint(Scratch& scratch, Extent largest);

  void start(Extent extent, int64_t first, int64_t row_stride, int64_t col_stride);
  /// Adds I64 offsets.
  void shift(Plane offsets);
  /// Masks out the points whose I64 values fail. They must vary along some axis.
  void require(Plane values, Condition::Kind kind);

  /// The mask, as Bools.
  Plane mask(void* out) const;
  /// Gives 0 where masked. The result is in `out`, or in the buffer itself if that will do.
  Plane load(const void* buffer, DType type, void* out) const {
    return load(buffer, type, out, distinct().cols);
  }
  Plane load(const void* buffer, DType type, void* out, int64_t out_stride) const;
  /// The part of the tile whose points stand for different elements.
  Extent distinct() const;
  void store(Plane values, DType type, void* buffer) const;

 private:
  /// Offsets and flags for each row, column or point.
  struct Layer {
    int64_t* offsets;
    uint8_t* live;
    bool used = false;
  };

  Layer& layer_for(Extent varying);
  /// Whether the columns are seldom adjacent in the buffer, to judge by some in the middle.
  bool is_scattered(int64_t cols) const;
  /// Notes where runs of columns end that are adjacent in the buffer, or all masked; gives how
  /// many.
  int64_t find_runs(int64_t cols) const;
  /// Loads 4-byte elements where a vector kernel can. False if none can.
  bool load_vectors(const float* buffer, Extent extent, float* out, int64_t out_stride) const;
  /// Loads columns that are scattered in the same way in every row. False if they are not so.
  bool gather(const float* buffer, Extent extent, float* out, int64_t out_stride) const;
  /// Calls move(row, col, element, count) for live points that are adjacent both in the tile and in
  /// the buffer, until all have had their turn.
  template <class Move>
  void for_each_run(Extent extent, Move move) const;

  Extent extent_;
  int64_t first_ = 0;
  int64_t row_stride_ = 0;
  int64_t col_stride_ = 0;
  bool masked_ = false;
  Layer rows_, cols_, points_;
  int32_t* run_ends_;
};

}  // namespace plumb::backend::cpu
