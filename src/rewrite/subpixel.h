#pragma once

#include "rewrite/match.h"

/// Convolutions that compute a block of output pixels as extra channels.
///
/// Their channels are ordered [group, position in the block..., channel], so that with channels
/// last the pixel shuffle moves whole runs of channels.
namespace plumb::rewrite {

/// A stride-1 window with no padding or dilation.
ir::Window plain_window(Shape kernel);

/// From [N, groups * block... * K, spatial...] to [N, groups * K, spatial * block...], of which it
/// keeps `result` from the pixel `first` on.
Value* shuffle_pixels(Builder& b, Value* y, int64_t groups, const Shape& block, const Shape& first,
                      const Dims& result);

/// A ConvTranspose as a stride-1 Conv with one set of channels per phase of the stride, so that no
/// inserted zero is multiplied.
Value* decompose(Builder& b, const ir::ConvTranspose& op, const Node& node);

}  // namespace plumb::rewrite
