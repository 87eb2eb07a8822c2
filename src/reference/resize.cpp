#include <algorithm>

#include "reference/elementwise.h"
#include "reference/interpolate.h"
#include "reference/operators.h"

namespace plumb::reference {
namespace {

struct Axis {
  int axis = 0;
  double old_size = 0;
  int64_t new_size = 0;
  /// The new size before it was made whole. Dividing by it last keeps whole coordinates exact.
  double length = 0;
  double roi_begin = 0;
  double roi_end = 1;
};

struct Method {
  std::string_view mode;
  std::string_view coordinates;
  std::string_view rounding;
  double cubic_a;
  bool antialias;
  bool exclude_outside;

  explicit Method(const Call& call)
      : mode(call.choice("mode", {"nearest", "linear", "bilinear", "cubic"})),
        coordinates(call.node.opset < 11
                        ? "asymmetric"
                        : call.choice("coordinate_transformation_mode",
                                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                       "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                       "tf_crop_and_resize"})),
        rounding(call.node.opset < 11
                     ? "floor"
                     : call.choice("nearest_mode",
                                   {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        cubic_a(call.real_attribute("cubic_coeff_a", -0.75F)),
        antialias(call.flag("antialias")),
        exclude_outside(call.flag("exclude_outside")) {}

  double coordinate(const Axis& a, double x) const {
    if (coordinates == "asymmetric") return x * a.old_size / a.length;
    if (coordinates == "tf_half_pixel_for_nn") return (x + 0.5) * a.old_size / a.length;
    const auto last = static_cast<double>(a.new_size - 1);
    if (coordinates == "align_corners") return last > 0 ? x * (a.old_size - 1) / last : 0;
    if (coordinates == "tf_crop_and_resize") {
      const double along = last > 0 ? x / last : 0.5;
      return (a.roi_begin + along * (a.roi_end - a.roi_begin)) * (a.old_size - 1);
    }
    if (coordinates == "pytorch_half_pixel" && a.new_size <= 1) return 0;
    if (coordinates == "half_pixel_symmetric")
      x += (a.length - static_cast<double>(a.new_size)) / 2;
    return (x + 0.5) * a.old_size / a.length - 0.5;
  }

  /// The choice is made in fp32, as the scales are given: 3 / 0.6f is 5.
  double nearest(double exact) const {
    const bool is_quotient = coordinates == "asymmetric" || coordinates == "tf_half_pixel_for_nn";
    const double shift = is_quotient ? 0 : 0.5;
    const double x = static_cast<float>(exact + shift) - shift;
    if (rounding == "floor") return std::floor(x);
    if (rounding == "ceil") return std::ceil(x);
    return rounding == "round_prefer_ceil" ? std::floor(x + 0.5) : std::ceil(x - 0.5);
  }

  /// None where the result is the extrapolation value.
  Taps taps(const Axis& a, int64_t target) const {
    const double x = coordinate(a, static_cast<double>(target));
    if (coordinates == "tf_crop_and_resize" && !(x >= 0 && x <= a.old_size - 1)) return {};
    if (mode == "nearest")
      return {{static_cast<int64_t>(std::clamp(nearest(x), 0.0, a.old_size - 1)), 1}};
    const double stretch = antialias ? std::max(a.old_size / a.length, 1.0) : 1;
    Taps taps = mode == "cubic" ? cubic_taps(x, cubic_a, stretch) : linear_taps(x, stretch);
    const auto last = static_cast<int64_t>(a.old_size) - 1;
    if (exclude_outside)
      std::erase_if(taps, [&](Tap tap) { return tap.index < 0 || tap.index > last; });
    double total = 0;
    for (const Tap& tap : taps) total += tap.weight;
    for (Tap& tap : taps) tap = {std::clamp<int64_t>(tap.index, 0, last), tap.weight / total};
    return taps;
  }
};

void apply_sizes(const Call& call, std::vector<Axis>& axes) {
  require_shape(call.stored(3), {std::ssize(axes)}, "sizes");
  const Ints sizes = call.ints(3);
  const auto policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  std::vector<double> scales;
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i].new_size = element_count({sizes[i]});
    axes[i].length = static_cast<double>(sizes[i]);
    scales.push_back(axes[i].length / std::max(axes[i].old_size, 1.0));
  }
  if (policy == "stretch") return;
  const double scale = policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
  for (Axis& axis : axes) {
    axis.length = scale * axis.old_size;
    axis.new_size = std::llround(axis.length);
  }
}

void apply_scales(const Call& call, std::vector<Axis>& axes) {
  const auto listed = call.node.get<std::vector<float>>("scales", {});
  const Tensor scales = listed.empty() ? call.stored(call.node.opset < 11 ? 1 : 2).to(DType::F32)
                                       : Tensor({std::ssize(listed)}, listed);
  require_shape(scales, {std::ssize(axes)}, "scales");
  for (size_t i = 0; i < axes.size(); ++i) {
    const float scale = scales.values<float>()[i];
    require(scale > 0 && scale * axes[i].old_size < 1e15, "the scale {} is out of range", scale);
    axes[i].length = scale * axes[i].old_size;
    axes[i].new_size = static_cast<int64_t>(static_cast<float>(axes[i].length));
  }
}

std::vector<Axis> resized_axes(const Call& call, const Method& method) {
  std::vector<Axis> axes;
  for (const int64_t axis :
       wrap_axes(call.ints_attribute("axes", iota(0, call.rank(0))), call.rank(0))) {
    axes.push_back({static_cast<int>(axis), static_cast<double>(call.shape(0)[axis])});
  }
  (call.has(3) && call.stored(3).count() > 0 ? apply_sizes : apply_scales)(call, axes);
  if (method.coordinates == "tf_crop_and_resize" && call.has(1) && call.stored(1).count() > 0) {
    const Tensor roi = call.real(1);
    require_shape(roi, {2 * std::ssize(axes)}, "roi");
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i].roi_begin = reals(roi)[i];
      axes[i].roi_end = reals(roi)[axes.size() + i];
    }
  }
  return axes;
}

Tensor resample(const Tensor& x, int axis, const std::vector<Taps>& targets,
                const Tensor& outside) {
  if (std::ranges::all_of(targets, [](const Taps& taps) { return taps.size() <= 1; })) {
    Ints sources;
    for (const Taps& taps : targets) sources.push_back(taps.empty() ? -1 : taps[0].index);
    return take(x, axis, sources, outside);
  }
  const Rows rows(x.to(DType::F64), {axis});
  Tensor result = zeros({rows.count(), std::ssize(targets)});
  double* out = reals(result);
  for (int64_t r = 0; r < rows.count(); ++r) {
    const auto row = rows.row(r);
    for (const Taps& taps : targets) {
      if (taps.empty()) *out = *reals(outside);
      for (const auto [index, weight] : taps) *out += weight * row[index];
      ++out;
    }
  }
  return rows.restore(result);
}

void resize(Call& call) {
  const Method method(call);
  const Tensor outside = Tensor::scalar(call.real_attribute("extrapolation_value", 0));
  Tensor result = call.value(0).widened();
  for (const Axis& axis : resized_axes(call, method)) {
    if (axis.length == axis.old_size && axis.roi_begin == 0 && axis.roi_end == 1) continue;
    require(axis.old_size > 0 || axis.new_size == 0, "an empty axis cannot grow");
    std::vector<Taps> targets(axis.new_size);
    for (int64_t i = 0; i < axis.new_size; ++i) targets[i] = method.taps(axis, i);
    result = resample(result, axis.axis, targets, outside);
  }
  const bool interpolated_integers = !is_float(call.type()) && is_float(result.dtype());
  call.give(interpolated_integers
                ? map_reals(result, static_cast<double (*)(double)>(std::nearbyint), call.threads)
                : result);
}

}  // namespace

Operators resize_operators() { return {{"Resize", resize}, {"Upsample", resize}}; }

}  // namespace plumb::reference
