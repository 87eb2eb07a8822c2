#include <algorithm>
#include <numeric>

#include "reference/operators.h"

namespace plumb::reference {
namespace {

int64_t clamp_position(int64_t position, int64_t extent, int64_t low, int64_t high) {
  return std::max(low, std::min(position < 0 ? position + extent : position, high));
}

void shape(Call& call) {
  const int rank = call.rank(0);
  const int64_t begin = clamp_position(call.int_attribute("start", 0), rank, 0, rank);
  const int64_t end = clamp_position(call.int_attribute("end", rank), rank, begin, rank);
  call.give(vector_of(part_of(call.shape(0), begin, end)), DType::I64);
}

void reshape(Call& call) {
  Shape shape = call.list("shape", 1);
  for (int axis = 0; axis < std::ssize(shape) && !call.flag("allowzero"); ++axis) {
    if (shape[axis] == 0) shape[axis] = call.shape(0)[wrap_axis(axis, call.rank(0))];
  }
  if (const auto inferred = std::ranges::find(shape, -1); inferred != shape.end()) {
    *inferred = 1;
    const int64_t rest = element_count(shape);
    require(rest != 0, "the size given as -1 could be anything");
    *inferred = call.stored(0).count() / rest;
  }
  call.give(call.stored(0).reshaped(shape));
}

void flatten(Call& call) {
  const int axis = call.int_attribute("axis", 1) == call.rank(0) ? call.rank(0) : call.axis(1);
  call.give(call.stored(0).reshaped({element_count(part_of(call.shape(0), 0, axis)),
                                     element_count(part_of(call.shape(0), axis))}));
}

void squeeze(Call& call) {
  const Ints axes = wrap_axes(call.list("axes", 1), call.rank(0));
  Shape shape;
  for (int axis = 0; axis < call.rank(0); ++axis) {
    const int64_t extent = call.shape(0)[axis];
    const bool dropped = axes.empty() ? extent == 1 : std::ranges::count(axes, axis) > 0;
    require(!dropped || extent == 1, "axis {} has size {}, not 1", axis, extent);
    if (!dropped) shape.push_back(extent);
  }
  call.give(call.stored(0).reshaped(shape));
}

void unsqueeze(Call& call) {
  Ints axes = call.list("axes", 1);
  axes = wrap_axes(axes, call.rank(0) + static_cast<int>(axes.size()));
  std::ranges::sort(axes);
  Shape shape = call.shape(0);
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  call.give(call.stored(0).reshaped(shape));
}

void permute(Call& call) {
  Ints reversed = iota(0, call.rank(0));
  std::ranges::reverse(reversed);
  call.give(transpose(call.stored(0), call.ints_attribute("perm", reversed)));
}

void expand(Call& call) {
  call.give(broadcast_to(call.stored(0), broadcast_shape(call.shape(0), call.ints(1))));
}

void tile(Call& call) {
  require_shape(call.stored(1), {call.rank(0)}, "repeats");
  const Ints repeats = call.ints(1);
  Shape single, repeated, merged;
  for (int axis = 0; axis < call.rank(0); ++axis) {
    const int64_t extent = call.shape(0)[axis];
    single = joined(single, {1, extent});
    repeated = joined(repeated, {repeats[axis], extent});
    merged.push_back(element_count({repeats[axis], extent}));
  }
  call.give(broadcast_to(call.stored(0).reshaped(single), repeated).reshaped(merged));
}

void concatenate(Call& call) {
  std::vector<Tensor> parts;
  for (const Value& part : call.inputs()) parts.push_back(part.widened());
  call.give(concat(parts, call.axis(1)));
}

void split(Call& call) {
  const int axis = call.axis(0);
  const int64_t extent = call.shape(0)[axis];
  Ints lengths = call.list("split", 1);
  const int64_t parts = call.output_count();
  for (int64_t left = extent;
       !call.has(1) && !call.node.has("split") && std::ssize(lengths) < parts;
       left -= lengths.back()) {
    lengths.push_back(std::min(left, (extent + parts - 1) / parts));
  }
  int64_t begin = 0;
  for (const int64_t length : lengths) {
    call.give(slice(call.stored(0), axis, begin, length));
    begin += length;
  }
  require(begin == extent, "its parts add up to {}, not {}", begin, extent);
}

void slice_axes(Call& call) {
  const Ints starts = call.list("starts", 1);
  const Ints ends = call.list("ends", 2);
  const Ints axes = wrap_axes(call.list("axes", 3, iota(0, std::ssize(starts))), call.rank(0));
  const Ints steps = call.list("steps", 4, Ints(starts.size(), 1));
  require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "starts, ends, axes and steps differ in length");
  Shape shape = call.shape(0);
  Ints strides = strides_of(shape);
  int64_t offset = 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t extent = shape[axes[i]];
    require(steps[i] != 0, "a step is 0");
    if (extent == 0) continue;
    const int64_t step = std::clamp(steps[i], -extent, extent);
    const int64_t high = step > 0 ? extent : extent - 1;
    const int64_t begin = clamp_position(starts[i], extent, 0, high);
    const int64_t end = clamp_position(ends[i], extent, step > 0 ? 0 : -1, high);
    const int64_t distance = std::max<int64_t>(step > 0 ? end - begin : begin - end, 0);
    shape[axes[i]] = (distance + std::abs(step) - 1) / std::abs(step);
    offset += begin * strides[axes[i]];
    strides[axes[i]] *= step;
  }
  call.give(strided(call.stored(0), shape, strides, offset));
}

/// The index that a position outside [0, extent) reads; negative for the constant.
int64_t padding_source(std::string_view mode, int64_t position, int64_t extent) {
  if (position >= 0 && position < extent) return position;
  if (mode == "constant") return -1;
  require(extent > 0, "an empty axis can only be padded with a constant");
  if (mode == "edge" || extent == 1) return position < 0 ? 0 : extent - 1;
  const int64_t period = mode == "wrap" ? extent : 2 * (extent - 1);
  const int64_t phase = (position % period + period) % period;
  return phase < extent ? phase : period - phase;
}

/// Negative amounts crop, which is done first.
Tensor pad_axis(const Tensor& x, int axis, int64_t before, int64_t after, std::string_view mode,
                const Tensor& fill) {
  if (before == 0 && after == 0) return x;
  constexpr int64_t kAbsurd = int64_t{1} << 40;
  require(before > -kAbsurd && before < kAbsurd && after > -kAbsurd && after < kAbsurd,
          "a padding is out of range");
  const int64_t first = std::max<int64_t>(-before, 0);
  const int64_t kept = x.shape()[axis] - first + std::min<int64_t>(after, 0);
  Ints sources(element_count({x.shape()[axis] + before + after}));
  for (int64_t i = 0; i < std::ssize(sources); ++i) {
    const int64_t source = padding_source(mode, i - before - first, kept);
    sources[i] = source < 0 ? source : source + first;
  }
  return take(x, axis, sources, fill);
}

void pad(Call& call) {
  const Ints pads = call.list("pads", 1);
  const Ints axes = wrap_axes(call.list("axes", 3, iota(0, call.rank(0))), call.rank(0));
  require(pads.size() == 2 * axes.size(), "it has {} pads for {} axes", pads.size(), axes.size());
  const auto mode = call.choice("mode", {"constant", "edge", "reflect", "wrap"});
  const Tensor fill = call.has(2) && call.stored(2).count() > 0
                          ? call.stored(2).reshaped({})
                          : Tensor::scalar(call.real_attribute("value", 0));
  Tensor result = call.wide(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    result = pad_axis(result, axes[i], pads[i], pads[axes.size() + i], mode, fill);
  }
  call.give(result);
}

void center_crop_pad(Call& call) {
  const Ints axes = wrap_axes(call.ints_attribute("axes", iota(0, call.rank(0))), call.rank(0));
  require_shape(call.stored(1), {std::ssize(axes)}, "shape");
  Tensor result = call.stored(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t growth = element_count({call.ints(1)[i]}) - result.shape()[axes[i]];
    result = pad_axis(result, axes[i], growth / 2, growth - growth / 2, "constant", {});
  }
  call.give(result);
}

struct Blocks {
  int64_t n, c, h, w, size;
  bool depth_last;

  explicit Blocks(const Call& call)
      : size(call.int_attribute("blocksize")),
        depth_last(call.choice("mode", {"DCR", "CRD"}) == "DCR") {
    require_rank(call.stored(0), 4, "the input");
    require(size > 0 && size <= INT32_MAX, "blocksize {} is out of range", size);
    const Shape& shape = call.shape(0);
    n = shape[0], c = shape[1], h = shape[2], w = shape[3];
  }
};

void depth_to_space(Call& call) {
  const auto [n, c, h, w, b, depth_last] = Blocks(call);
  const int64_t depth = c / (b * b);
  const Tensor& x = call.stored(0);
  const Tensor moved = depth_last
                           ? transpose(x.reshaped({n, b, b, depth, h, w}), {0, 3, 4, 1, 5, 2})
                           : transpose(x.reshaped({n, depth, b, b, h, w}), {0, 1, 4, 2, 5, 3});
  call.give(moved.reshaped({n, depth, h * b, w * b}));
}

void space_to_depth(Call& call) {
  const auto [n, c, h, w, b, depth_last] = Blocks(call);
  const Tensor moved = transpose(call.stored(0).reshaped({n, c, h / b, b, w / b, b}),
                                 depth_last ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4});
  call.give(moved.reshaped({n, c * b * b, h / b, w / b}));
}

}  // namespace

Operators layout_operators() {
  return {
      {"CenterCropPad", center_crop_pad},
      {"Concat", concatenate},
      {"DepthToSpace", depth_to_space},
      {"Expand", expand},
      {"Flatten", flatten},
      {"Pad", pad},
      {"Reshape", reshape},
      {"Shape", shape},
      {"Size", [](Call& call) { call.give(Tensor::scalar(call.stored(0).count()), DType::I64); }},
      {"Slice", slice_axes},
      {"SpaceToDepth", space_to_depth},
      {"Split", split},
      {"Squeeze", squeeze},
      {"Tile", tile},
      {"Transpose", permute},
      {"Unsqueeze", unsqueeze},
  };
}

}  // namespace plumb::reference
