#pragma once

#include <array>

#include "backend/cpu/simd/plane.h"
#include "backend/cpu/task.h"
#include "ir/scalar_op.h"

namespace plumb::backend::cpu {

/// A reduction so far, for each kept point of a tile.
struct Partial {
  Partial(Scratch& scratch, int64_t points)
      : count(scratch.take<int64_t>(1)),
        values(scratch.take<double>(points)),
        companions(scratch.take<double>(points)) {}

  int64_t* count;    ///< The elements that each point has taken in.
  void* values;      ///< The running result; for Variance, the mean.
  void* companions;  ///< The best one's position, or the sum of squared deviations.
};

/// Reduces within a tile pairwise, and from tile to tile in order.
class Reducer {
 public:
  /// Tile-sized room to work in.
  struct Bench {
    Bench(Scratch& scratch, Extent tile);
    std::array<void*, 5> planes;
  };

  /// Sums over `many_tiles` run on in F64.
  Reducer(ir::ReduceKind kind, DType type, bool many_tiles);

  /// Takes in a tile. `position` is that of its first element along the reduced axis.
  void add(Plane x, Extent tile, Extent kept, int64_t position, const Bench& bench,
           const Partial& into) const;
  /// Takes in what a later stretch of tiles gave.
  void merge(const Partial& later, Extent kept, const Partial& into) const;
  Plane finish(const Partial& partial, Extent kept, void* out) const;

 private:
  bool finds_position() const;
  Plane fold_columns(Plane x, Extent tile, void* room) const;
  Plane fold(Plane x, Extent tile, Extent kept, void* room) const;
  void combine(Plane folded, Extent kept, const Partial& into) const;
  void add_candidates(Plane x, Extent tile, Extent kept, int64_t position, const Bench& bench,
                      const Partial& into) const;
  void add_moments(Plane x, Extent tile, Extent kept, const Bench& bench,
                   const Partial& into) const;
  Plane identity(void* out) const;

  ir::ReduceKind kind_;
  ir::ScalarOp op_;
  DType type_;
  DType tile_type_;
  DType running_type_;
  MapFunction tile_map_;
  MapFunction running_map_;
};

}  // namespace plumb::backend::cpu
