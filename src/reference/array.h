#pragma once

#include <functional>
#include <span>
#include <vector>

#include "core/fail.h"
#include "plumb/tensor.h"

/// The few array operations that the operators are written in. Those that only move elements take
/// any element type. All check their operands, and throw InputError.
namespace plumb::reference {

using Ints = std::vector<int64_t>;

template <class... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) fail<InputError>(format, std::forward<Args>(args)...);
}
void require_shape(const Tensor& tensor, const Shape& shape, std::string_view role);
void require_rank(const Tensor& tensor, int rank, std::string_view role);

inline const double* reals(const Tensor& tensor) { return tensor.values<double>().data(); }
inline double* reals(Tensor& tensor) { return tensor.values<double>().data(); }
inline Tensor zeros(Shape shape) { return {DType::F64, std::move(shape)}; }
inline Tensor vector_of(const Ints& values) { return {{std::ssize(values)}, values}; }

/// An axis or an index, counted from the end if negative.
int wrap_axis(int64_t axis, int rank);
int64_t wrap_index(int64_t index, int64_t extent);
/// Each wrapped; none may repeat.
Ints wrap_axes(Ints axes, int rank);

/// begin, begin + 1, ..., end - 1.
Ints iota(int64_t begin, int64_t end);
/// The extents from `begin` to `end`, or to the last.
Shape part_of(const Shape& shape, int begin, int end = -1);
Shape joined(Shape front, const Shape& back);
Shape with_extent(Shape shape, int axis, int64_t extent);
Ints strides_of(const Shape& shape);
Shape broadcast_shape(const Shape& a, const Shape& b);

/// In row-major order, with each index's position in that order.
void for_each_index(const Shape& shape, const std::function<void(const Ints&, int64_t)>& visit);

/// result[i] = source[offset + i · strides], which the caller keeps in range.
Tensor strided(const Tensor& source, const Shape& shape, const Ints& strides, int64_t offset = 0);
Tensor broadcast_to(const Tensor& source, const Shape& shape);
Tensor transpose(const Tensor& source, const Ints& permutation);
Tensor move_axis(const Tensor& source, int from, int to);
Tensor slice(const Tensor& source, int axis, int64_t begin, int64_t count);
/// The slice at `index`, without the axis.
Tensor select(const Tensor& source, int axis, int64_t index);
/// The slices at `indices`. Where one is negative, `fill`, which is a scalar, or zero without one.
Tensor take(const Tensor& source, int axis, std::span<const int64_t> indices,
            const Tensor& fill = {});
/// The elements at these row-major positions, or zero where one is negative.
Tensor take_flat(const Tensor& source, std::span<const int64_t> positions, Shape shape);
/// The parts must be stored in one type.
Tensor concat(const std::vector<Tensor>& parts, int axis);
/// Along a new axis.
Tensor stack(std::vector<Tensor> parts, int axis);

/// A tensor rearranged as a matrix, each of whose rows runs over the chosen axes.
class Rows {
 public:
  Rows(const Tensor& source, const Ints& axes);

  int64_t count() const { return matrix_.shape()[0]; }
  int64_t length() const { return matrix_.shape()[1]; }
  const Tensor& matrix() const { return matrix_; }
  template <class T = double>
  std::span<const T> row(int64_t index) const {
    return matrix_.values<T>().subspan(index * length(), length());
  }

  /// The source's shape with the chosen axes dropped, or kept with extent 1.
  Shape reduced_shape(bool keep) const;
  /// A matrix of count() rows in the source's arrangement. Its rows may have another length if
  /// one axis was chosen.
  Tensor restore(const Tensor& matrix) const;

 private:
  Shape shape_;
  Ints order_;
  int kept_;
  Tensor matrix_;
};

}  // namespace plumb::reference
