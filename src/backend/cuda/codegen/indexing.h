#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backend/cuda/codegen/program.h"

/// Index expressions: how they behave across a vector, and their text.
namespace plumb::backend::cuda::codegen {

/// A thread handles `width` consecutive points along `axis`, starting at a multiple of `width`.
struct Lanes {
  int axis = -1;
  int width = 1;
  std::vector<int> scattered;  ///< Indirect indices that differ between lanes.
};

/// Lane l's value is lane 0's plus l * step.
struct Pattern {
  std::optional<int64_t> step;
  int64_t alignment = 1;  ///< A power of two that divides lane 0's value.

  bool uniform() const { return step == 0; }
  bool contiguous() const { return step == 1; }
};

Pattern pattern_of(const Size& size, const Lanes& lanes);
/// Whether all lanes agree on it.
bool is_uniform(const Condition& condition, const Lanes& lanes);

/// The ids of flat indices, beyond those of any axis or Indirect.
inline constexpr int kFirstFlatId = 1 << 20;

/// Several axes, counted row-major by the one index `id`.
struct FlatAxes {
  std::vector<int> axes;
  Dims extents;
  int id = -1;

  FlatAxes(const Dims& all, std::vector<int> chosen, int flat_id);
  bool contains(int axis) const;
  /// The expression over the flat index, if that needs no division.
  std::optional<Size> collapse(const Size& size) const;
};

/// 0, 1, ..., count - 1.
std::vector<int> first_axes(size_t count);

using IndexNames = std::function<std::string(int id)>;

/// An expression of type `idx`. Parts that hold no index become parameters.
std::string to_code(const Size& size, const IndexNames& names, Parameters& parameters);

}  // namespace plumb::backend::cuda::codegen
