#pragma once

#include "backend/cpu/simd/simd.h"
#include "backend/cpu/tile/interpreter.h"

namespace plumb::backend::cpu {

/// A product's epilogue, over a matrix whose rows are all its axes but the last. The additions and
/// the ramp that it starts with, its head, are done while the sums are still in registers; the rest
/// is interpreted while they are in the cache.
class Epilogue {
 public:
  Epilogue(const TileProgram& program, const Bindings& sizes);

  /// The largest tile that will be finished at once.
  void set_tile(Extent tile) { bound_.tile = tile; }
  const BoundProgram& bound() const { return bound_; }

  /// Whether the head is all there is, so that sums go straight to the output.
  bool stores_directly() const { return store_ >= 0; }

  /// Has `finish` do the head for the tile that starts here. Its first addend is left alone.
  void attach_head(const Frame& frame, int64_t row, int64_t col, Finish& finish) const;

  /// Does what remains for the tile that starts here.
  void run(Interpreter& interpreter, Rows sums, int64_t row, int64_t col, Extent extent,
           bool head_done) const;

 private:
  /// Whether one stride leads through the rows of this axis and of all later ones.
  bool is_regular(int form, int from_axis) const;
  bool is_plain_access(const Node& node) const;
  void find_head();
  /// Takes the node into the head, which then gives its value.
  void extend_head(int node);
  void find_addends();
  void find_ramp();
  void find_cold();

  BoundProgram bound_;
  int64_t regular_rows_ = 1;  ///< Runs of this many rows are linear in every form.
  int head_end_ = -1;         ///< The node whose value the head gives.
  std::vector<int> addends_;
  Ramp ramp_;
  int store_ = -1;
  std::vector<bool> in_head_;
  std::vector<int> cold_;  ///< The loads and stores that Finish::cold stands for.
};

}  // namespace plumb::backend::cpu
