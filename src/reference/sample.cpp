#include <algorithm>

#include "reference/elementwise.h"
#include "reference/gemm.h"
#include "reference/interpolate.h"
#include "reference/operators.h"

namespace plumb::reference {
namespace {

struct GridMethod {
  std::string_view mode;
  std::string_view padding;
  bool align_corners;

  /// Brings a coordinate into the image, unless the padding is zeros.
  double confine(double x, double size) const {
    if (padding == "zeros") return x;
    if (padding == "reflection") {
      const double low = align_corners ? 0 : -0.5, span = align_corners ? size - 1 : size;
      x = span > 0 ? low + std::abs(std::remainder(x - low, 2 * span)) : 0;
    }
    return minimum(maximum(x, 0), size - 1);
  }

  Taps taps(double normalized, int64_t extent) const {
    const auto size = static_cast<double>(extent);
    const double x =
        align_corners ? (normalized + 1) / 2 * (size - 1) : ((normalized + 1) * size - 1) / 2;
    if (mode == "nearest") return linear_taps(std::nearbyint(confine(x, size)));
    if (mode.ends_with("linear")) return linear_taps(confine(x, size));
    Taps taps = cubic_taps(x, -0.75);
    for (Tap& tap : taps) tap.index = std::llround(confine(static_cast<double>(tap.index), size));
    return taps;
  }
};

void grid_sample(Call& call) {
  const GridMethod method{
      call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"}),
      call.choice("padding_mode", {"zeros", "border", "reflection"}), call.flag("align_corners")};
  const Tensor x = call.real(0), grid = call.real(1);
  const Shape image = part_of(x.shape(), 2);
  const int rank = static_cast<int>(image.size());
  const Shape targets = part_of(grid.shape(), 1, rank + 1);
  require_shape(grid, joined(joined({x.shape()[0]}, targets), {rank}), "the grid");
  const int64_t channels = x.shape()[1], points = element_count(targets),
                plane = element_count(image);
  Tensor result = zeros(joined(part_of(x.shape(), 0, 2), targets));
  std::vector<Taps> axes(rank);
  for (int64_t point = 0; point < x.shape()[0] * points; ++point) {
    for (int axis = 0; axis < rank; ++axis) {
      axes[axis] = method.taps(reals(grid)[(point + 1) * rank - 1 - axis], image[axis]);
    }
    for (int64_t c = point / points * channels; c < (point / points + 1) * channels; ++c) {
      reals(result)[c * points + point % points] = interpolate(reals(x) + c * plane, image, axes);
    }
  }
  call.give(result);
}

void affine_grid(Call& call) {
  const Ints size = call.ints(1);
  const Shape image = part_of(size, 2);
  const auto rank = std::ssize(image);
  require_shape(call.stored(0), {size[0], rank, rank + 1}, "theta");
  const bool align_corners = call.flag("align_corners");
  Tensor points = zeros({element_count(image), rank + 1});
  for_each_index(image, [&](const Ints& index, int64_t position) {
    double* point = reals(points) + position * (rank + 1);
    for (int axis = 0; axis < rank; ++axis) {
      const auto i = static_cast<double>(index[axis]), n = static_cast<double>(image[axis]);
      point[rank - 1 - axis] =
          align_corners ? 2 * i / std::max(n - 1, 1.0) - 1 : (2 * i + 1) / n - 1;
    }
    point[rank] = 1;
  });
  const Tensor grid = matmul(points, call.real(0), call.threads, true);
  call.give(grid.reshaped(joined(joined({size[0]}, image), {rank})));
}

/// For each bin of a region along one axis, the taps of each of its samples.
std::vector<std::vector<Taps>> roi_samples(const Call& call, double low, double high, int64_t bins,
                                           int64_t extent) {
  const double scale = call.real_attribute("spatial_scale", 1);
  const bool half_pixel =
      call.node.opset >= 16 && call.choice("coordinate_transformation_mode",
                                           {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const double begin = low * scale - (half_pixel ? 0.5 : 0);
  const double length = half_pixel ? (high - low) * scale : std::max((high - low) * scale, 1.0);
  const double width = length / static_cast<double>(bins);
  const auto ratio = static_cast<double>(call.int_attribute("sampling_ratio", 0));
  const double count = ratio > 0 ? ratio : std::ceil(static_cast<float>(width));
  require(count < 1e5, "a region is absurdly large");
  std::vector<std::vector<Taps>> samples(bins);
  for (int64_t bin = 0; bin < bins; ++bin) {
    for (int i = 0; i < count; ++i) {
      const double x = begin + (static_cast<double>(bin) + (i + 0.5) / count) * width;
      const auto size = static_cast<double>(extent);
      samples[bin].push_back(x < -1 || x > size ? Taps()
                                                : linear_taps(minimum(maximum(x, 0), size - 1)));
    }
  }
  return samples;
}

/// As ONNX defines it, the maximum is over the four weighted corners, not the interpolated sample.
double largest_corner(const double* plane, int64_t width, const Taps& rows, const Taps& columns) {
  double top = rows.size() * columns.size() < 4 ? 0 : -HUGE_VAL;
  for (const Tap& y : rows) {
    for (const Tap& x : columns)
      top = maximum(top, y.weight * x.weight * plane[y.index * width + x.index]);
  }
  return top;
}

double pool_bin(const double* plane, const Shape& image, const std::vector<Taps>& rows,
                const std::vector<Taps>& columns, bool average) {
  if (rows.empty() || columns.empty()) return 0;
  double result = average ? 0 : -HUGE_VAL;
  for (const Taps& ys : rows) {
    for (const Taps& xs : columns) {
      if (!average) result = maximum(result, largest_corner(plane, image[1], ys, xs));
      for (size_t i = 0; average && i < ys.size(); ++i) {
        result +=
            ys[i].weight * interpolate(plane + ys[i].index * image[1], {&image[1], 1}, {&xs, 1});
      }
    }
  }
  return average ? result / static_cast<double>(rows.size() * columns.size()) : result;
}

void roi_align(Call& call) {
  const Tensor x = call.real(0), rois = call.real(1);
  require_rank(x, 4, "the input");
  const Ints samples = call.ints(2);
  require_shape(rois, {std::ssize(samples), 4}, "rois");
  const Shape image = part_of(x.shape(), 2);
  require(element_count(image) > 0, "the image is empty");
  const int64_t height = call.int_attribute("output_height", 1),
                width = call.int_attribute("output_width", 1);
  const bool average = call.choice("mode", {"avg", "max"}) == "avg";
  const int64_t channels = x.shape()[1];
  Tensor result = zeros({std::ssize(samples), channels, height, width});
  double* out = reals(result);
  for (size_t r = 0; r < samples.size(); ++r) {
    const double* roi = reals(rois) + 4 * r;
    const auto rows = roi_samples(call, roi[1], roi[3], height, image[0]);
    const auto columns = roi_samples(call, roi[0], roi[2], width, image[1]);
    for (int64_t c = 0; c < channels; ++c) {
      const double* plane =
          reals(x) + (wrap_index(samples[r], x.shape()[0]) * channels + c) * image[0] * image[1];
      for (const auto& ys : rows) {
        for (const auto& xs : columns) *out++ = pool_bin(plane, image, ys, xs, average);
      }
    }
  }
  call.give(result);
}

void max_roi_pool(Call& call) {
  const Tensor x = call.real(0), rois = call.real(1);
  const Shape bins = call.ints_attribute("pooled_shape");
  require(x.rank() == 4 && rois.rank() == 2 && rois.shape()[1] == 5 && bins.size() == 2,
          "it takes an image, regions of 5 numbers and a pooled_shape of 2");
  const double scale = call.real_attribute("spatial_scale", 1);
  Tensor result = zeros(joined({rois.shape()[0], x.shape()[1]}, bins));
  for_each_index(result.shape(), [&](const Ints& index, int64_t position) {
    const double* roi = reals(rois) + 5 * index[0];
    const auto bin = [&](int axis) {
      const double low = std::round(roi[2 - axis] * scale),
                   high = std::round(roi[4 - axis] * scale);
      const double length = std::max(high - low + 1, 1.0), count = static_cast<double>(bins[axis]);
      const auto i = static_cast<double>(index[2 + axis]),
                 size = static_cast<double>(x.shape()[2 + axis]);
      const auto inside = [&](double at) {
        return std::llround(std::fmin(std::fmax(low + at, 0), size));
      };
      return iota(inside(std::floor(i * length / count)),
                  inside(std::ceil((i + 1) * length / count)));
    };
    const int64_t plane = wrap_index(std::llround(roi[0]), x.shape()[0]) * x.shape()[1] + index[1];
    const Ints rows = bin(0), columns = bin(1);
    double top = rows.empty() || columns.empty() ? 0 : -HUGE_VAL;
    for (const int64_t row : rows) {
      for (const int64_t column : columns)
        top = maximum(top, reals(x)[(plane * x.shape()[2] + row) * x.shape()[3] + column]);
    }
    reals(result)[position] = top;
  });
  call.give(result);
}

}  // namespace

Operators sample_operators() {
  return {{"AffineGrid", affine_grid},
          {"GridSample", grid_sample},
          {"MaxRoiPool", max_roi_pool},
          {"RoiAlign", roi_align}};
}

}  // namespace plumb::reference
