#pragma once

#include <cstdint>

namespace plumb::backend::cpu {

/// In floats, of any instruction set.
inline constexpr int64_t kWidestVector = 16;

struct Extent {
  int64_t rows = 1;
  int64_t cols = 1;

  int64_t count() const { return rows * cols; }
  bool operator==(const Extent&) const = default;
};

/// A value at every point of a tile. What does not vary is held once.
struct Plane {
  const void* data = nullptr;
  int64_t stride = 0;  ///< Elements from one row to the next; 0 if all rows are the same.
  bool wide = false;   ///< Columns are adjacent elements; otherwise all columns are the same.

  /// Row-major, with nothing between the rows.
  static Plane dense(const void* data, Extent extent) {
    return {data, extent.rows > 1 ? extent.cols : 0, extent.cols > 1};
  }

  /// The part of `extent` that holds distinct values.
  Extent within(Extent extent) const {
    return {stride != 0 ? extent.rows : 1, wide ? extent.cols : 1};
  }

  template <class T>
  const T* row(int64_t r) const {
    return static_cast<const T*>(data) + r * stride;
  }
  template <class T>
  T at(int64_t r, int64_t c) const {
    return row<T>(r)[wide ? c : 0];
  }
};

inline constexpr int kMostOperands = 7;

/// An elementwise operator. `out` may be an operand, if that is laid out alike.
using MapFunction = void (*)(const Plane* operands, void* out, int64_t out_stride, Extent extent);

}  // namespace plumb::backend::cpu
