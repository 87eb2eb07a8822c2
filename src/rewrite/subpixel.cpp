#include "rewrite/subpixel.h"

#include <algorithm>
#include <numeric>

#include "rewrite/coordinates.h"
#include "rewrite/sensitivity/sensitivity.h"
#include "rewrite/views.h"

namespace plumb::rewrite {
namespace {

/// Pixel q * stride + r of the uncut result reads input q - back through tap
/// (r + back * stride) / dilation, where that is a whole number and the kernel has such a tap.
Value* phase_weights(Builder& b, const ir::ConvTranspose& op, Value* w, const ir::Window& dense) {
  const ir::Window& window = op.window;
  const int rank = static_cast<int>(window.kernel.size());
  const Size inputs = floor_div(w->dims()[0], op.groups), outputs = w->dims()[1];
  const Dims taps = joined({inputs}, to_dims(dense.kernel));
  const Dims channels = joined(joined({op.groups}, to_dims(window.strides)), {outputs});
  const Dims dims = joined(channels, taps), at = indices_over(dims);

  Dims coordinates{at[0] * inputs + at[rank + 2], at[rank + 1]};
  std::vector<Condition> mask;
  for (int axis = 0; axis < rank; ++axis) {
    const Size back = (dense.kernel[axis] - 1 - at[rank + 3 + axis]) * dense.dilations[axis];
    const Size reach = at[1 + axis] + back * window.strides[axis];
    coordinates.push_back(floor_div(reach, window.dilations[axis]));
    mask.push_back(equal_to(mod(reach, window.dilations[axis]), 0));
    mask.push_back(less_than(coordinates.back(), window.kernel[axis]));
  }
  return add_folded(b, ir::Reshape{joined({product(channels)}, taps)},
                    {folded(b, remap(b, w, dims, coordinates, mask))});
}

/// The slower way, which has no weights of 0: each input pixel's product with every tap, and then
/// the sum of those that land on each pixel of the result.
Value* overlap_and_add(Builder& b, const ir::ConvTranspose& op, const Node& node) {
  const ir::Window& window = op.window;
  const int rank = static_cast<int>(window.kernel.size());
  const Dims &result = node.output()->dims(), kernel = to_dims(window.kernel);
  const Size inputs = floor_div(node.inputs[1]->dims()[0], op.groups);
  const Size columns = node.inputs[1]->dims()[1] * product(kernel);
  Value* w = add_folded(b, ir::Reshape{{op.groups, inputs, columns}}, {node.inputs[1]});
  w = add_folded(b, ir::Reshape{joined({columns * op.groups, inputs}, Dims(rank, 1))},
                 {add_folded(b, ir::Transpose{{0, 2, 1}}, {w})});
  Value* terms = b.add(ir::Conv{plain_window(Shape(rank, 1)), op.groups}, {node.inputs[0], w});

  const Dims dims = joined(result, kernel), at = indices_over(dims);
  Dims coordinates{at[0], at[1]};
  std::vector<Condition> mask;
  for (int axis = 0; axis < rank; ++axis) {
    const Size& tap = at[2 + rank + axis];
    const Size place = at[2 + axis] + window.pads_before[axis] - tap * window.dilations[axis];
    coordinates[1] = coordinates[1] * kernel[axis] + tap;
    coordinates.push_back(floor_div(place, window.strides[axis]));
    mask.insert(mask.end(), {equal_to(mod(place, window.strides[axis]), 0), at_least(place, 0),
                             less_than(coordinates.back(), terms->dims()[2 + axis])});
  }
  Value* landed = remap(b, terms, dims, coordinates, mask);
  return b.reshape(b.reduce(ir::ReduceKind::Sum, landed, axes_between(rank + 2, 2 * rank + 2)),
                   result);
}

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

}  // namespace

ir::Window plain_window(Shape kernel) {
  const Shape ones(kernel.size(), 1), zeros(kernel.size(), 0);
  return {std::move(kernel), ones, ones, zeros, zeros};
}

const ir::Conv* dense_conv(const Node& node) {
  const auto* conv = node.as<ir::Conv>();
  if (!conv || conv->groups != 1 || !is_matrix_type(node.output()->dtype())) return nullptr;
  const bool empty = is_empty(node.inputs[0]->dims()) || is_empty(node.output()->dims());
  return node.inputs[1]->constant() && !empty ? conv : nullptr;
}

std::optional<Upsampling> nearest_upsampling(Value* large) {
  const Dims at = indices_over(large->dims());
  for (const Origin& origin : origins_of(large, at)) {
    if (origin.value->rank() != large->rank()) continue;
    Shape factors;
    for (int axis = 0; axis < large->rank(); ++axis) {
      const auto factor = divide_exactly(large->dims()[axis], origin.value->dims()[axis]);
      if (factor && factor->is_constant() &&
          origin.coordinates[axis] == floor_div(at[axis], *factor))
        factors.push_back(factor->constant());
    }
    if (std::ssize(factors) == large->rank() && factors[0] == 1 && factors[1] == 1)
      return Upsampling{origin.value, {factors.begin() + 2, factors.end()}, origin.path};
  }
  return {};
}

int64_t channels_per_phase(int64_t channels, const Shape& strides, int64_t alignment) {
  return round_up(channels, alignment / std::gcd(alignment, element_count(strides)));
}

Shape kernel_in_strides(const ir::Window& window) {
  Shape kernel = window.kernel;
  for (size_t axis = 0; axis < kernel.size(); ++axis)
    kernel[axis] = (kernel[axis] - 1) / window.strides[axis] + 1;
  return kernel;
}

bool gains_from_phases(const ir::Window& window, const Value* w, int64_t alignment) {
  const int64_t channels = w->dims()[1].constant();
  if (channels >= alignment || all_are(1, window.strides) || !all_are(1, window.dilations))
    return false;
  const int64_t packed =
      channels_per_phase(channels, window.strides, alignment) * element_count(window.strides);
  return packed * element_count(kernel_in_strides(window)) <=
         alignment * element_count(window.kernel);
}

Values phases_as_channels(Builder& b, const Values& operands, const ir::Window& window,
                          const Dims& result, int64_t alignment) {
  Value *x = operands[0], *w = operands[1];
  const int64_t depth = channels_per_phase(w->dims()[1].constant(), window.strides, alignment);
  const Shape kernel = kernel_in_strides(window);
  Dims extents = part(result, 2, x->rank());
  for (size_t axis = 0; axis < kernel.size(); ++axis) extents[axis] += kernel[axis] - 1;
  x = phases_to_channels(b, x, window.strides, window.pads_before, depth, extents);
  w = phases_to_channels(b, w, window.strides, Shape(kernel.size(), 0), depth, to_dims(kernel));
  return {x, folded(b, w)};
}

Value* shuffle_pixels(Builder& b, Value* y, int64_t groups, const Shape& block, const Shape& first,
                      const Dims& result) {
  const int rank = static_cast<int>(block.size());
  const Dims spatial = part(y->dims(), 2, y->rank());
  if (element_count(block) > 1) {
    const Dims split = joined(joined({result[0], groups}, to_dims(block)),
                              joined({floor_div(result[1], groups)}, spatial));
    Axes perm{0, 1, rank + 2};
    Dims shuffled = part(result, 0, 2);
    for (int axis = 0; axis < rank; ++axis) {
      perm.insert(perm.end(), {rank + 3 + axis, 2 + axis});
      shuffled.push_back(spatial[axis] * block[axis]);
    }
    y = b.reshape(b.transpose(b.reshape(y, split), perm), shuffled);
  }
  const Dims starts = joined({0, 0}, to_dims(first));
  if (y->dims() == result && starts == Dims(rank + 2, 0)) return y;
  return b.add(ir::Slice{starts, Shape(rank + 2, 1), result}, {y});
}

Value* decompose(Builder& b, const ir::ConvTranspose& op, const Node& node) {
  if (may_have_nans_hidden(node)) return overlap_and_add(b, op, node);
  const ir::Window& window = op.window;
  ir::Window dense = plain_window(window.kernel);
  Shape first;
  for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
    const int64_t stride = window.strides[axis], cut = window.pads_before[axis];
    const int64_t reach = (window.kernel[axis] - 1) * window.dilations[axis];
    const int64_t back = reach / stride;  // How many earlier inputs a pixel can read.
    if (stride == 1)
      dense.dilations[axis] = window.dilations[axis];
    else
      dense.kernel[axis] = back + 1;
    const auto in_strides = [&](int64_t pixels) { return floor_div(pixels, stride).constant(); };
    dense.pads_before[axis] = std::max<int64_t>(0, back - in_strides(cut));
    dense.pads_after[axis] = std::max<int64_t>(0, in_strides(reach - window.pads_after[axis]));
    first.push_back(cut - (back - dense.pads_before[axis]) * stride);
  }
  Value* w = phase_weights(b, op, node.inputs[1], dense);
  Value* y = b.add(ir::Conv{dense, op.groups}, {node.inputs[0], w});
  return shuffle_pixels(b, y, op.groups, window.strides, first, node.output()->dims());
}

}  // namespace plumb::rewrite
