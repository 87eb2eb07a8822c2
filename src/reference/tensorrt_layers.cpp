#include <algorithm>
#include <array>

#include "model/vendor_forms.h"
#include "reference/elementwise.h"
#include "reference/interpolate.h"
#include "reference/operators.h"

namespace plumb::reference {
namespace {

using model::plugin_integer;
using model::plugin_number;
using model::plugin_pair;

void roi_align_plugin(Call& call) {
  const model::Node& node = call.node;
  Attributes attributes{
      {"spatial_scale", static_cast<float>(plugin_number(node, "spatial_scale", 1))},
      {"sampling_ratio", plugin_integer(node, "sampling_ratio", 0)}};
  for (const char* name : {"output_height", "output_width"})
    attributes[name] = plugin_integer(node, name, 1);
  if (plugin_integer(node, "mode", 1) == 0) attributes["mode"] = std::string("max");
  if (plugin_integer(node, "coordinate_transformation_mode", 1) == 0)
    attributes["coordinate_transformation_mode"] = std::string("output_half_pixel");
  call.give(evaluate_as(call, "RoiAlign", attributes, call.inputs()).front());
}

void instance_norm_plugin(Call& call) {
  std::vector<Tensor> inputs{call.real(0)};
  for (const char* name : {"scales", "bias"}) {
    const std::vector<double> values = model::plugin_numbers(call.node, name);
    inputs.emplace_back(Shape{std::ssize(values)}, values);
  }
  const auto epsilon = static_cast<float>(plugin_number(call.node, "epsilon", 1e-5F));
  const double slope =
      plugin_integer(call.node, "relu", 0) > 0 ? plugin_number(call.node, "alpha", 0) : 1;
  call.give(map_reals(
      reals_from(call, "InstanceNormalization", {{"epsilon", epsilon}}, inputs),
      [&](double x) { return x < 0 ? slope * x : x; }, call.threads));
}

void group_norm_plugin(Call& call) {
  const Attributes attributes{
      {"num_groups", plugin_integer(call.node, "num_groups", 1)},
      {"epsilon", static_cast<float>(plugin_number(call.node, "eps", 1e-5F))}};
  const Shape channels = part_of(call.shape(0), 1, 2);
  call.give(
      reals_from(call, "GroupNormalization", attributes,
                 {call.real(0), call.real(1).reshaped(channels), call.real(2).reshaped(channels)}));
}

void deform_conv_plugin(Call& call) {
  const model::Node& node = call.node;
  const Shape padding = plugin_pair(node, "padding", 0);
  const Attributes attributes{{"strides", plugin_pair(node, "stride", 1)},
                              {"pads", joined(padding, padding)},
                              {"dilations", plugin_pair(node, "dilation", 1)},
                              {"group", plugin_integer(node, "group", 1)},
                              {"offset_group", plugin_integer(node, "deformable_group", 1)}};
  const Tensor offsets = call.real(1), mask = call.real(2), weight = call.real(3);
  call.give(reals_from(call, "DeformConv", attributes,
                       {call.real(0), weight, offsets, call.optional_real(4), mask}));
}

void deformable_attention(Call& call) {
  require_rank(call.stored(0), 4, "the value");
  require_rank(call.stored(4), 5, "attention_weights");
  const Shape &given = call.shape(0), &points = call.shape(4);
  const int64_t pixels = given[1], heads = given[2], channels = given[3], levels = points[3];
  require_shape(call.stored(3), {given[0], points[1], heads, levels, points[4], 2},
                "sampling_locations");
  require(points[0] == given[0] && points[2] == heads, "attention_weights do not fit the value");
  require_shape(call.stored(1), {levels, 2}, "spatial_shapes");
  require_shape(call.stored(2), {levels}, "level_start_index");
  const Ints shapes = call.ints(1), starts = call.ints(2);
  const Tensor planes = move_axis(call.real(0), 1, 3), places = call.real(3),
               weights = call.real(4);
  Tensor result = zeros(joined(part_of(points, 0, 3), {channels}));
  for_each_index(points, [&](const Ints& at, int64_t point) {
    const Shape image{shapes[2 * at[3]], shapes[2 * at[3] + 1]};
    const int64_t start = starts[at[3]];
    require(start >= 0 && start <= pixels - element_count(image), "level {} lies outside the value",
            at[3]);
    const std::array axes{
        linear_taps(reals(places)[2 * point + 1] * static_cast<double>(image[0]) - 0.5),
        linear_taps(reals(places)[2 * point] * static_cast<double>(image[1]) - 0.5)};
    for (int64_t c = 0; c < channels; ++c) {
      const double* plane =
          reals(planes) + ((at[0] * heads + at[2]) * channels + c) * pixels + start;
      reals(result)[point / (levels * points[4]) * channels + c] +=
          reals(weights)[point] * interpolate(plane, image, axes);
    }
  });
  call.give(result);
}

/// A region of PyramidROIAlign_TRT in fractions of the image, and the map that it is taken from.
struct PyramidRegion {
  PyramidRegion(const model::Node& node, const double* corners) {
    const Shape image = plugin_pair(node, "image_size", 1024);
    double area = 1;
    for (const int axis : {0, 1}) {
      const auto size = static_cast<double>(image[axis]);
      const double unit = plugin_integer(node, "roi_coords_absolute", 1) != 0 ? size : 1;
      const double* ends =
          corners + (plugin_integer(node, "roi_coords_swap", 0) != 0 ? axis : 1 - axis);
      const auto inside = [&](double end) { return std::fmin(std::fmax(end / unit, 0), 1); };
      begin[axis] = inside(std::min(ends[0], ends[2]));
      length[axis] = inside(std::max(ends[0], ends[2])) - begin[axis];
      area *= length[axis] * size + (plugin_integer(node, "roi_coords_plusone", 0) != 0 ? 1 : 0);
    }
    const double half = static_cast<double>(plugin_integer(node, "fpn_scale", 224)) / 2;
    while (level < 3 && area > half * half * std::pow(4, level)) ++level;
  }

  /// For each bin along an axis, the taps that average its samples.
  std::vector<Taps> bins(const model::Node& node, int axis, int64_t extent) const {
    const int64_t transform = plugin_integer(node, "roi_coords_transform", 2);
    require(transform >= 0 && transform <= 2, "roi_coords_transform must be 0, 1 or 2");
    std::vector<Taps> all(plugin_integer(node, "pooled_size", 7));
    const auto size = static_cast<double>(extent);
    const double width = length[axis] * size / static_cast<double>(all.size());
    const auto ratio = static_cast<double>(plugin_integer(node, "sampling_ratio", 0));
    const double count = ratio > 0 ? ratio : std::max(std::ceil(static_cast<float>(width)), 1.0F);
    double edge = begin[axis] * size - (transform == 2 ? 0.5 : 0);
    for (Taps& taps : all) {
      for (int i = 0; i < count; ++i) {
        const double x = edge + (i + (transform == 0 ? 0 : 0.5)) * width / count;
        for (const auto [index, weight] : linear_taps(minimum(maximum(x, 0), size - 1)))
          taps.push_back({index, weight / count});
      }
      edge += width;
    }
    return all;
  }

  std::array<double, 2> begin{}, length{};
  int level = 0;
};

void pyramid_roi_align(Call& call) {
  const Tensor regions = call.real(0);
  require(regions.rank() == 3 && regions.shape()[2] == 4, "the regions must be batch x count x 4");
  const std::array maps{call.real(1), call.real(2), call.real(3), call.real(4)};
  const Shape lead = joined({regions.shape()[0]}, part_of(maps[0].shape(), 1, 2));
  for (const Tensor& map : maps)
    require(map.rank() == 4 && part_of(map.shape(), 0, 2) == lead,
            "a feature map has a wrong shape");
  const int64_t size = plugin_integer(call.node, "pooled_size", 7);
  Tensor result = zeros({lead[0], regions.shape()[1], lead[1], size, size});
  double* out = reals(result);
  for_each_index(part_of(regions.shape(), 0, 2), [&](const Ints& at, int64_t position) {
    const PyramidRegion region(call.node, reals(regions) + 4 * position);
    const Shape image = part_of(maps[region.level].shape(), 2);
    const auto rows = region.bins(call.node, 0, image[0]),
               columns = region.bins(call.node, 1, image[1]);
    for (int64_t c = 0; c < lead[1]; ++c) {
      const double* plane =
          reals(maps[region.level]) + (at[0] * lead[1] + c) * element_count(image);
      for (const Taps& down : rows) {
        for (const Taps& across : columns)
          *out++ = interpolate(plane, image, std::array{down, across});
      }
    }
  });
  call.give(result, call.type(1));
}

}  // namespace

Operators tensorrt_layer_operators() {
  return {{"GroupNormalizationPlugin", group_norm_plugin},
          {"InstanceNormalization_TRT", instance_norm_plugin},
          {"ModulatedDeformConv2d", deform_conv_plugin},
          {"MultiscaleDeformableAttnPlugin_TRT", deformable_attention},
          {"PyramidROIAlign_TRT", pyramid_roi_align},
          {"ROIAlign_TRT", roi_align_plugin}};
}

}  // namespace plumb::reference
