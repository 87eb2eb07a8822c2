#include <algorithm>

#include "rewrite/coordinates.h"
#include "rewrite/rule.h"
#include "rewrite/sensitivity/sensitivity.h"
#include "rewrite/subpixel.h"

namespace plumb::rewrite {
namespace {

using Mode = ir::Pad::Mode;

/// Moves a Pad of the spatial axes into the window, if that has no padding of its own.
bool take_pad(const ir::Pad& pad, ir::Window& window) {
  const auto before = static_shape(pad.before), after = static_shape(pad.after);
  if (!before || !after || !all_are(0, window.pads_before) || !all_are(0, window.pads_after))
    return false;
  window.pads_before.assign(before->begin() + 2, before->end());
  window.pads_after.assign(after->begin() + 2, after->end());
  return (*before)[0] + (*before)[1] + (*after)[0] + (*after)[1] == 0;
}

/// The window at low resolution. A result pixel whose own window starts at q * factor + r of the
/// large image reads, through tap k, pixel q + (r + k * dilation) / factor of the small one.
ir::Window low_window(const ir::Window& window, const Shape& factors) {
  ir::Window low = plain_window(window.kernel);
  for (size_t axis = 0; axis < factors.size(); ++axis) {
    const int64_t factor = factors[axis],
                  reach = (window.kernel[axis] - 1) * window.dilations[axis];
    low.kernel[axis] = (factor - 1 + reach) / factor + 1;
    low.pads_before[axis] = round_up(window.pads_before[axis], factor) / factor;
    const int64_t last = floor_div(window.pads_after[axis] - reach - 1, factor).constant();
    low.pads_after[axis] = std::max<int64_t>(0, last + low.kernel[axis]);
  }
  return low;
}

/// [phase... * K, C, low kernel...]: each weight is the sum of the taps that meet its pixel.
Value* summed_weights(Builder& b, Value* w, const ir::Window& window, const Shape& factors,
                      const Shape& kernel) {
  const int rank = static_cast<int>(factors.size());
  const Dims dims = joined(joined(to_dims(factors), to_dims(window.kernel)), to_dims(kernel));
  const Dims at = indices_over(dims);
  std::vector<Condition> meets;
  for (int axis = 0; axis < rank; ++axis)
    meets.push_back(
        equal_to(floor_div(at[axis] + at[rank + axis] * window.dilations[axis], factors[axis]),
                 at[2 * rank + axis]));
  const int64_t phases = element_count(factors), taps = element_count(window.kernel);
  const auto reshaped = [&](Value* x, Dims to) {
    return add_folded(b, ir::Reshape{std::move(to)}, {x});
  };
  Value* choice = reshaped(folded(b, remap(b, b.scalar(w->dtype(), 1), dims, {}, meets)),
                           {phases, taps, element_count(kernel)});
  const Size outputs = w->dims()[0], inputs = w->dims()[1];
  Value* sums = add_folded(b, ir::MatMul{}, {reshaped(w, {outputs * inputs, taps}), choice});
  return reshaped(sums, joined({outputs * phases, inputs}, to_dims(kernel)));
}

Value* build_upsample(Builder& b, const Node& conv, const Upsampling& up, const ir::Window& window,
                      std::optional<Mode> mode) {
  ir::Window low = low_window(window, up.factors);
  Shape first;
  for (size_t axis = 0; axis < up.factors.size(); ++axis)
    first.push_back(low.pads_before[axis] * up.factors[axis] - window.pads_before[axis]);
  Value* x = up.x;
  if (mode) {
    x = b.add(ir::Pad{*mode, joined({0, 0}, to_dims(low.pads_before)),
                      joined({0, 0}, to_dims(low.pads_after))},
              {x});
    low = plain_window(low.kernel);
  }
  Value* y =
      b.add(ir::Conv{low}, {x, summed_weights(b, conv.inputs[1], window, up.factors, low.kernel)});
  return shuffle_pixels(b, y, 1, up.factors, first, conv.output()->dims());
}

/// Reflecting fewer pixels than the factor only meets copies of the edge.
bool reflects_edge_alone(const ir::Window& window, const Shape& factors) {
  for (size_t axis = 0; axis < factors.size(); ++axis)
    if (std::max(window.pads_before[axis], window.pads_after[axis]) >= factors[axis]) return false;
  return true;
}

Match fold_upsample(Node& root, const Site&) {
  const ir::Conv* conv = dense_conv(root);
  if (!conv || !all_are(1, conv->window.strides)) return {};
  ir::Window window = conv->window;
  Value* large = root.inputs[0];
  std::optional<Mode> mode;
  if (const auto* pad = made_by<ir::Pad>(large)) {
    if (pad->mode == Mode::Fill || !take_pad(*pad, window)) return {};
    mode = pad->mode;
    large = operand(large);
  }
  auto up = nearest_upsampling(large);
  if (!up || element_count(up->factors) < 2) return {};
  if (element_count(low_window(window, up->factors).kernel) >= element_count(window.kernel))
    return {};
  if (may_have_nans_hidden(root)) return {};
  if (mode == Mode::Reflect) {
    if (!reflects_edge_alone(window, up->factors)) return {};
    mode = Mode::Edge;
  }
  if (mode) up->nodes.push_back(root.inputs[0]->producer);
  return replace_root(
      up->nodes, [=, &root](Builder& b) { return build_upsample(b, root, *up, window, mode); });
}

}  // namespace

extern const Rule kFoldUpsample{
    {"fold-upsample", false,
     "Runs a convolution of a nearest-neighbour upsampling at the low resolution."},
    Stage::Restructure,
    fold_upsample};

}  // namespace plumb::rewrite
