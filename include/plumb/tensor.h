#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "plumb/dtype.h"

namespace plumb {

using Shape = std::vector<int64_t>;

/// The product of the extents. Throws InputError if one is negative or the product is absurd.
PLUMB_API int64_t element_count(const Shape& shape);

/// "1x3x224x224", or "scalar".
PLUMB_API std::string to_string(const Shape& shape);

/// A dense row-major array in host memory. Copies share their elements; clone() does not.
class PLUMB_API Tensor {
 public:
  /// No tensor at all: defined() is false.
  Tensor() = default;

  /// Zero-filled.
  Tensor(DType dtype, Shape shape);

  /// A copy of `values`, which must have as many elements as `shape`.
  template <class T>
  Tensor(Shape shape, const std::vector<T>& values)
      : Tensor(copy_of(dtype_of<T>(), std::move(shape), std::as_bytes(std::span(values)))) {}

  static Tensor uninitialized(DType dtype, Shape shape);
  static Tensor copy_of(DType dtype, Shape shape, std::span<const std::byte> bytes);

  /// Uses `data` in place, which must be aligned for `dtype`. It has to outlive the tensor and its
  /// copies, which `owner` can see to. Plumb never writes to a tensor that it is given.
  static Tensor borrow(DType dtype, Shape shape, const void* data,
                       std::shared_ptr<const void> owner = nullptr);

  template <class T>
  static Tensor scalar(T value) {
    return copy_of(dtype_of<T>(), {}, std::as_bytes(std::span(&value, 1)));
  }

  bool defined() const { return count_ >= 0; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t count() const { return count_; }
  size_t byte_count() const { return defined() ? count_ * byte_size(dtype_) : 0; }
  const void* data() const { return data_; }
  void* data() { return data_; }
  const std::shared_ptr<const void>& owner() const { return owner_; }

  /// The elements. Throws UsageError if T is not the tensor's type.
  template <class T>
  std::span<const T> values() const {
    expect(dtype_of<T>());
    return {static_cast<const T*>(data_), static_cast<size_t>(count_)};
  }
  template <class T>
  std::span<T> values() {
    expect(dtype_of<T>());
    return {static_cast<T*>(data_), static_cast<size_t>(count_)};
  }

  /// The same elements under another shape.
  Tensor reshaped(Shape shape) const;

  /// The values in another type; shares the elements if the type is the same. Floats round once, to
  /// nearest even. Floats to integers truncate and saturate, NaN giving 0. Integers wrap.
  Tensor to(DType dtype) const;

  Tensor clone() const;

 private:
  void expect(DType dtype) const;

  DType dtype_ = DType::F32;
  Shape shape_;
  int64_t count_ = -1;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

/// Tensors and shapes by name.
using Tensors = std::map<std::string, Tensor>;
using Shapes = std::map<std::string, Shape>;

}  // namespace plumb
