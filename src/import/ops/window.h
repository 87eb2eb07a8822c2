#pragma once

#include "import/call.h"

namespace plumb::import {

/// A node's sliding window. With auto_pad, the padding may depend on the input's sizes.
struct Sliding {
  Shape kernel;
  Shape strides;
  Shape dilations;
  Dims before;
  Dims after;

  int rank() const { return static_cast<int>(kernel.size()); }
  /// How much of the input one window spans.
  int64_t reach(int axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  /// How many windows there are along an axis of this extent.
  Size positions(int axis, const Size& extent) const;
  bool is_static() const { return static_shape(before) && static_shape(after); }
  /// The padding must be static.
  ir::Window window() const;
  Sliding without_padding() const;
};

/// The strides, dilations and explicit pads.
Sliding read_window(const Call& call, Shape kernel);
/// The same, with auto_pad applied for x [N, C, spatial...].
Sliding read_window(const Call& call, Shape kernel, Expr x);
/// The extents of a convolution's weight, checked against kernel_shape.
Shape kernel_of(const Call& call, Expr weight);

/// Requires that there is at least one window along each axis.
void require_fits(const Sliding& sliding, Expr x);
Expr pad_for(const Sliding& sliding, Expr x, double fill);

/// The convolution that a Conv node, or one with its attributes, makes of x and w.
Expr convolve(const Call& call, Expr x, Expr w);
/// Adds one value per channel to x [N, C, ...], unless there is no bias.
Expr add_bias(Expr x, Expr bias);

}  // namespace plumb::import
