#include "import/operators.h"
#include "model/vendor_forms.h"

// TensorRT's plugins that sample a pyramid: feature maps of several sizes, whose pixels lie one map
// after another along one axis.
namespace plumb::import {
namespace {

/// The map that each sample is taken from, as I64 tensors that broadcast with the coordinates.
struct PyramidLevel {
  Expr first_pixel;
  Expr height;
  Expr width;
};

/// Interpolates linearly between the pixels that `read` gives by their place in the pyramid. A
/// pixel outside its map counts as 0.
Expr sample_level(const PyramidLevel& level, Expr y, Expr x,
                  const std::function<Expr(Expr)>& read) {
  Expr sum;
  for (const double down : {0, 1}) {
    for (const double across : {0, 1}) {
      const Expr row = floor(y) + down;
      const Expr column = floor(x) + across;
      const Expr inside = (row >= 0.0) & (row < cast(level.height, y.dtype())) & (column >= 0.0) &
                          (column < cast(level.width, x.dtype()));
      const Expr place = cast(row, DType::I64) * level.width + cast(column, DType::I64);
      const Expr pixel = cast(read(level.first_pixel + where(inside, place, 0)), y.dtype());
      const Expr term = where(inside, pixel * ((1.0 - abs(y - row)) * (1.0 - abs(x - column))), 0);
      sum = sum ? sum + term : term;
    }
  }
  return sum;
}

/// The samples are shaped [batch, queries, heads, channels, levels, points].
Operands deformable_attention(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr values = with_rank(c.input(0), 4, "the value");
  const Expr given = with_rank(c.input(3), 6, "sampling_locations");
  const Dims points{values.dim(0), given.dim(1), values.dim(2), given.dim(3), given.dim(4)};
  const auto per_point = [&](Expr x) {
    return unsqueeze(cast(x, working_type(values.dtype())), 3);
  };
  const auto per_level = [](Expr x) { return along(cast(x, DType::I64), 4, 6); };
  const Expr locations = per_point(conform(given, concat(points, {2}), "sampling_locations"));
  const Expr shapes = conform(c.input(1), {points[3], 2}, "spatial_shapes");
  const PyramidLevel level{per_level(conform(c.input(2), {points[3]}, "level_start_index")),
                           per_level(select(shapes, 1, 0)), per_level(select(shapes, 1, 1))};
  const auto coordinate = [&](int which, Expr extent) {
    return select(locations, -1, which) * cast(extent, locations.dtype()) - 0.5;
  };
  const Expr samples =
      sample_level(level, coordinate(1, level.height), coordinate(0, level.width), [&](Expr pixel) {
        return index(values,
                     {arange(emitter, points[0], 0, 6), pixel, arange(emitter, points[2], 2, 6),
                      arange(emitter, values.dim(3), 3, 6)});
      });
  const Expr weights = per_point(conform(c.input(4), points, "attention_weights"));
  return {cast(reduce(ReduceKind::Sum, samples * weights, {4, 5}, false), values.dtype())};
}

/// Everything is shaped [batch, regions, channels, height, width, samples down, samples across].
class PyramidRoiAlign {
 public:
  explicit PyramidRoiAlign(const Call& c)
      : c_(c),
        emitter_(c.emitter()),
        regions_(cast(conform_axis(with_rank(c.input(0), 3, "the regions"), 2, 4, "the regions"),
                      DType::F32)),
        image_(model::plugin_pair(c.node(), "image_size", 1024)),
        bins_(field("pooled_size", 7)) {
    if (bins_ < 1 || image_[0] < 1 || image_[1] < 1)
      fail<ModelError>("pooled_size and image_size must be positive");
  }

  Operands run() const {
    const Dims lead{regions_.dim(0), with_rank(c_.input(1), 4, "a feature map").dim(1)};
    Exprs maps;
    Dims firsts{0}, heights, widths;
    for (size_t input = 1; input <= kLevels; ++input) {
      const Expr map = with_rank(c_.input(input), 4, "a feature map");
      heights.push_back(map.dim(2));
      widths.push_back(map.dim(3));
      maps.push_back(reshape(conform(map, concat(lead, map.dims(2, 4)), "a feature map"),
                             concat(lead, {map.dim(2) * map.dim(3)})));
      firsts.push_back(firsts.back() + maps.back().dim(2));
    }
    const Expr pixels = concat(maps, 2);
    const Expr number = level_number();
    const auto chosen = [&](const Dims& sizes) {
      return gather(emitter_.vector(sizes), number, 0);
    };
    const PyramidLevel level{chosen(firsts), chosen(heights), chosen(widths)};
    const Samples down = samples_along(0, level.height);
    const Samples across = samples_along(1, level.width);
    const Expr samples = sample_level(level, down.coordinate, across.coordinate, [&](Expr pixel) {
      return index(pixels,
                   {arange(emitter_, lead[0], 0, 7), arange(emitter_, lead[1], 2, 7), pixel});
    });
    const Expr y = reduce(ReduceKind::Sum, where(down.used & across.used, samples, 0), {5, 6}) /
                   (down.count * across.count);
    return {cast(reshape(y, y.dims(0, 5)), pixels.dtype())};
  }

 private:
  static constexpr size_t kLevels = 4;

  struct Samples {
    Expr coordinate;
    Expr count;  ///< Per bin.
    Expr used;   ///< False past a region's own count.
  };

  int64_t field(std::string_view name, int fallback) const {
    return model::plugin_integer(c_.node(), name, fallback);
  }

  /// A region's ends down (0) or across (1), as fractions of the image.
  std::pair<Expr, Expr> ends(int axis) const {
    const int column = field("roi_coords_swap", 0) != 0 ? axis : 1 - axis;
    const double size =
        field("roi_coords_absolute", 1) != 0 ? static_cast<double>(image_[axis]) : 1;
    const auto end = [&](int k) {
      const Expr fraction = clamp(select(regions_, 2, k), 0, size) / size;
      return reshape(fraction, concat(fraction.dims(), Dims(5, 1)));
    };
    const Expr a = end(column), b = end(column + 2);
    return {minimum(a, b), maximum(a, b)};
  }

  /// Each level takes regions four times as large as the one before.
  Expr level_number() const {
    const auto side = [&](int axis) {
      const auto [low, high] = ends(axis);
      return high - low +
             (field("roi_coords_plusone", 0) != 0 ? 1 / static_cast<double>(image_[axis]) : 0);
    };
    const Expr area = side(0) * side(1);
    const auto scale = static_cast<double>(field("fpn_scale", 224));
    const double first = scale * scale / static_cast<double>(image_[0] * image_[1]) / 4;
    const auto exceeds = [&](double limit) { return cast(area > limit, DType::I64); };
    return exceeds(first) + exceeds(4 * first) + exceeds(16 * first);
  }

  Samples samples_along(int axis, Expr extent) const {
    const int64_t transform = field("roi_coords_transform", 2);
    if (transform < 0 || transform > 2)
      fail<UnsupportedError>("roi_coords_transform is {}; 0, 1 and 2 are supported", transform);
    const auto [low, high] = ends(axis);
    const Expr size = cast(extent, DType::F32);
    const Expr bin = (high - low) * size / static_cast<double>(bins_);
    Size most = field("sampling_ratio", 0);
    const bool adaptive = most.constant() <= 0;
    const Expr count = adaptive ? maximum(ceil(bin), 1) : size_as(bin, most);
    if (adaptive) {
      const Expr largest = maximum(reduce(ReduceKind::Max, flatten(count), {0}), 1);
      most = emitter_.read_count(cast(largest, DType::I64), kMaxExtent);
    }
    const Expr nth = cast(arange(emitter_, most, 5 + axis, 7), DType::F32);
    const Expr in_bins = cast(arange(emitter_, bins_, 3 + axis, 7), DType::F32) +
                         (nth + (transform > 0 ? 0.5 : 0)) / count;
    const Expr coordinate = low * size - (transform == 2 ? 0.5 : 0) + in_bins * bin;
    return {clamp(coordinate, number(size, 0), size - 1.0), count, nth < count};
  }

  const Call& c_;
  Emitter& emitter_;
  Expr regions_;
  Shape image_;
  int64_t bins_;
};

Operands pyramid_roi_align(const Call& c) { return PyramidRoiAlign(c).run(); }

}  // namespace

Operators tensorrt_pyramid_operators() {
  return {
      {"MultiscaleDeformableAttnPlugin_TRT", 1, deformable_attention},
      {"PyramidROIAlign_TRT", 1, pyramid_roi_align, "legacy"},
  };
}

}  // namespace plumb::import
