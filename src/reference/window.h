#pragma once

#include "reference/call.h"

namespace plumb::reference {

/// How a kernel slides over the spatial axes of an image.
struct Window {
  Shape image;
  Shape kernel;
  Ints strides;
  Ints dilations;
  Ints pads;    ///< All those before, then all those after.
  Shape stops;  ///< The number of places along each axis.

  /// From the node's attributes. `fallback` is the kernel's shape if they lack it.
  static Window sliding(const Call& call, const Shape& image, const Shape& fallback = {});
  /// For a transposed convolution, whose input is the stops and whose result is the image.
  static Window transposed(const Call& call, const Shape& stops, const Shape& fallback);

  int rank() const { return static_cast<int>(kernel.size()); }
  int64_t reach(int axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  int64_t coordinate(int axis, int64_t stop, int64_t tap) const {
    return stop * strides[axis] + tap * dilations[axis] - pads[axis];
  }

  /// A taps × count matrix, for the stops from `first` on: the row-major position in the image that
  /// each tap reads, or -1 in the padding.
  Ints sources(int64_t first, int64_t count) const;
  Ints sources() const { return sources(0, element_count(stops)); }
};

/// Of float64 tensors, by the node's attributes. `bias` may be undefined.
Tensor convolve(const Call& call, const Tensor& x, const Tensor& w, const Tensor& bias);

}  // namespace plumb::reference
