#pragma once

#include "plumb/tensor.h"

namespace plumb::ir {

/// A host tensor's elements seen through strides, which count elements and may be 0 or negative.
class Strided {
 public:
  Strided(Tensor source, const Shape& shape, const Shape& strides, int64_t offset = 0);
  static Strided broadcast(const Tensor& source, const Shape& shape);
  static Strided transposed(const Tensor& source, const std::vector<int>& perm);

  /// Elements [begin, end) in row-major order, as a vector of `dtype`. It may share the source's.
  Tensor read(int64_t begin, int64_t end, DType dtype) const;
  /// All the elements, in the source's type. Uses every core.
  Tensor copy() const;

 private:
  /// The offset of the element that comes at `position` in row-major order.
  int64_t offset_of(int64_t position) const;
  template <class T>
  void copy_range(int64_t begin, int64_t end, T* out) const;
  template <class T>
  void copy_in_tiles(int contiguous_axis, T* out) const;

  Tensor source_;
  Shape shape_;
  /// The axes, without those of extent 1 and with neighbours merged. There is at least one.
  Shape extents_;
  Shape strides_;
  int64_t offset_;
};

Shape strides_of(const Shape& shape);

/// Calls `body` with a zero of the unsigned type that is as wide as `dtype`.
template <class F>
void with_bits_of(DType dtype, const F& body) {
  switch (byte_size(dtype)) {
    case 1: return body(uint8_t{});
    case 2: return body(uint16_t{});
    case 4: return body(uint32_t{});
    default: return body(uint64_t{});
  }
}

}  // namespace plumb::ir
