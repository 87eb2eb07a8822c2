#pragma once

#include "core/integers.h"
#include "rewrite/match.h"

/// Convolutions that compute a block of output pixels as extra channels.
///
/// Their channels are ordered [group, position in the block..., channel], so that with channels
/// last the pixel shuffle moves whole runs of channels.
namespace plumb::rewrite {

/// A stride-1 window with no padding or dilation.
ir::Window plain_window(Shape kernel);

/// A Conv of a matrix type in one group, with constant weights and no size that is 0.
const ir::Conv* dense_conv(const Node& node);

/// The channels that each phase of the stride is padded to when phases become channels.
int64_t channels_per_phase(int64_t channels, const Shape& strides, int64_t alignment);
/// The extents of the kernel that remains.
Shape kernel_in_strides(const ir::Window& window);

/// Whether that leaves no more work than padding the few channels of the constant `w` does.
bool gains_from_phases(const ir::Window& window, const Value* w, int64_t alignment);
/// The operands of the convolution with that kernel and stride 1 which gives the same result.
Values phases_as_channels(Builder& b, const Values& operands, const ir::Window& window,
                          const Dims& result, int64_t alignment);

/// From [N, groups * block... * K, spatial...] to [N, groups * K, spatial * block...], of which it
/// keeps `result` from the pixel `first` on.
Value* shuffle_pixels(Builder& b, Value* y, int64_t groups, const Shape& block, const Shape& first,
                      const Dims& result);

/// A ConvTranspose as a stride-1 Conv with one set of channels per phase of the stride, so that no
/// inserted zero is multiplied.
Value* decompose(Builder& b, const ir::ConvTranspose& op, const Node& node);

struct Upsampling {
  Value* x;
  Shape factors;
  Nodes nodes;
};

/// If `large` is an image with each pixel repeated, the small one and the nodes in between.
std::optional<Upsampling> nearest_upsampling(Value* large);

}  // namespace plumb::rewrite
