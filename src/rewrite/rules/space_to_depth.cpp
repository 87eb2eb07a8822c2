#include "core/fail.h"
#include "rewrite/coordinates.h"
#include "rewrite/rule.h"
#include "rewrite/sensitivity/sensitivity.h"
#include "rewrite/subpixel.h"

namespace plumb::rewrite {
namespace {

/// x [any, C, spatial...] as [any, phase... * depth, extents...], whose element at position q and
/// phase r is x's at q * stride + r - offset, or 0.
Value* phases_to_channels(Builder& b, Value* x, const Shape& strides, const Shape& offsets,
                          int64_t depth, const Dims& extents) {
  const Dims split = joined(to_dims(strides), {depth});
  const Dims dims = joined({x->dims()[0], product(split)}, extents), at = indices_over(dims);
  const Dims phase = reshape_coordinates({at[1]}, {dims[1]}, split);
  Dims coordinates{at[0], phase.back()};
  for (size_t axis = 0; axis < strides.size(); ++axis)
    coordinates.push_back(at[2 + axis] * strides[axis] + phase[axis] - offsets[axis]);
  return remap_or_zero(b, x, dims, coordinates);
}

Match space_to_depth(Node& root, const Site& site) {
  const ir::Conv* conv = dense_conv(root);
  if (!conv || all_are(1, conv->window.strides) || !all_are(1, conv->window.dilations)) return {};
  const ir::Window& window = conv->window;
  const int64_t alignment = site.target.matrix_alignment;
  const int64_t channels = root.inputs[1]->dims()[1].constant();
  const int64_t depth = channels_per_phase(channels, window.strides, alignment);
  const int64_t packed = depth * element_count(window.strides);
  const Shape kernel = kernel_in_strides(window);
  if (channels >= alignment ||
      packed * element_count(kernel) > alignment * element_count(window.kernel))
    return {};

  if (may_have_nans_hidden(root)) return {};

  const auto build = [=, &root](Builder& b) {
    Dims extents = part(root.output()->dims(), 2, root.output()->rank());
    for (size_t axis = 0; axis < kernel.size(); ++axis) extents[axis] += kernel[axis] - 1;
    Value* x =
        phases_to_channels(b, root.inputs[0], window.strides, window.pads_before, depth, extents);
    Value* w = phases_to_channels(b, root.inputs[1], window.strides, Shape(kernel.size(), 0), depth,
                                  to_dims(kernel));
    return b.add(ir::Conv{plain_window(kernel)}, {x, folded(b, w)});
  };
  return replace_root({}, build,
                      fmt::format("{} on {} channels", plumb::to_string(kernel), packed));
}

}  // namespace

extern const Rule kSpaceToDepth{
    {"space-to-depth", false,
     "Turns the phases of a few-channel convolution's stride into input channels."},
    Stage::Restructure,
    space_to_depth};

}  // namespace plumb::rewrite
