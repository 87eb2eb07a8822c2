#pragma once

#include <optional>

#include "backend/cpu/simd/windows.h"
#include "backend/cpu/task.h"
#include "backend/cpu/tile/program.h"

namespace plumb::backend::cpu {

/// A kernel's one reduction, where that only sums, weighs or takes the maximum of a small window of
/// a buffer, as pooling and filtering do. It runs in registers, and skips the taps that are masked.
class Stencil {
 public:
  /// Nothing if the kernel is of another kind. The tile must lie along kept axes.
  static std::optional<Stencil> find(const BoundProgram& bound);

  /// The reduction's results for a tile, which go in `out`.
  Plane run(const Frame& frame, std::span<const int64_t> origin, Extent tile, void* out) const;

 private:
  static constexpr int64_t kMostTaps = 384;

  /// The rows or the columns [first, last) of a tile.
  struct Range {
    int64_t first, last;
  };
  struct Reach {
    Range rows, cols;
  };

  explicit Stencil(const BoundProgram& bound) : bound_(&bound) {}
  bool match();
  bool match_bytes(const Node& operand);
  bool match_operand(const Node& operand);
  bool suits_tile() const;
  void list_offsets();

  /// Of the part of the tile in which these taps count. Its `x` and `out` are not set.
  void reduce(WindowReduction windows, const void* x, void* out, int64_t out_offset) const;
  int64_t value_at(int form, std::span<const int64_t> origin) const;
  /// For each tap, the part of the tile in which it is not masked.
  void find_reaches(std::span<const int64_t> origin, Extent tile, std::span<Reach> reaches) const;

  const BoundProgram* bound_;
  ir::ReduceKind kind_ = ir::ReduceKind::Sum;
  const Node* data_ = nullptr;
  const Node* weights_ = nullptr;
  int64_t taps_ = 1;
  /// What each tap adds to the forms of the data, of the weights, and of each check of the mask.
  std::vector<int64_t> data_offsets_, weight_offsets_;
  std::vector<std::vector<int64_t>> check_offsets_;
};

}  // namespace plumb::backend::cpu
