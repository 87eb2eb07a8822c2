#include <limits>

#include "import/operators.h"
#include "import/ops/window.h"

// Operators that read an image at coordinates that come from the data.
namespace plumb::import {
namespace {

/// A pixel along one axis: a whole number in a float type, and its weight, or none for 1.
struct Tap {
  Expr place;
  Expr weight;
  Expr valid;  ///< If given, the pixel counts as 0 where this is false.
};
using Taps = std::vector<Tap>;

Taps linear_taps(Expr coordinate) {
  const Expr low = floor(coordinate);
  const Expr phase = coordinate - low;
  return {{low, 1.0 - phase}, {low + 1.0, phase}};
}

Taps cubic_taps(Expr coordinate) {
  constexpr double kA = -0.75;
  const auto near = [&](Expr d) { return (d * (kA + 2) - (kA + 3)) * d * d + 1.0; };
  const auto far = [&](Expr d) { return (((d - 5.0) * d + 8.0) * d - 4.0) * kA; };
  const Expr low = floor(coordinate);
  const Expr phase = coordinate - low;
  return {{low - 1.0, far(phase + 1.0)},
          {low, near(phase)},
          {low + 1.0, near(1.0 - phase)},
          {low + 2.0, far(2.0 - phase)}};
}

Taps zero_outside(Taps taps, const Size& extent) {
  for (Tap& tap : taps) tap.valid = (tap.place >= 0.0) & (tap.place < size_as(tap.place, extent));
  return taps;
}

/// Weighs the pixels at every combination of one tap per spatial axis, and sums them.
/// `lead` has the coordinates along the axes before those. A tap outside reads the nearest pixel.
Expr sample(Expr x, const Exprs& lead, const std::vector<Taps>& axes) {
  struct Corner {
    Exprs coordinates;
    Expr weight;
    Expr valid;
  };
  const auto both = [](ScalarOp op, Expr a, Expr b) {
    return a && b ? pointwise(op, {a, b}) : a ? a : b;
  };
  std::vector<Corner> corners{{lead}};
  for (const Taps& taps : axes) {
    const Size& extent = x.dims()[corners[0].coordinates.size()];
    std::vector<Corner> next;
    // Floats are quicker to clamp. Past 2^24, the bound is lowered so that it cannot round up.
    const Size last = extent - 1 - floor_div(extent, 1 << 24);
    for (const Tap& tap : taps) {
      const Expr place =
          cast(clamp(tap.place, number(tap.place, 0), size_as(tap.place, last)), DType::I64);
      for (const Corner& corner : corners) {
        next.push_back({corner.coordinates, both(ScalarOp::Mul, corner.weight, tap.weight),
                        both(ScalarOp::And, corner.valid, tap.valid)});
        next.back().coordinates.push_back(place);
      }
    }
    corners = std::move(next);
  }
  Expr result;
  for (const auto& [coordinates, weight, valid] : corners) {
    Expr term = index(x, coordinates);
    if (weight) term = cast(term, weight.dtype()) * weight;
    result = both(ScalarOp::Add, result, valid ? where(valid, term, 0) : term);
  }
  return result;
}

Expr counted(Expr like, const Size& extent, int axis, int rank) {
  return cast(arange(like.emitter(), extent, axis, rank), like.dtype());
}

// ---- GridSample and AffineGrid

/// Folds a coordinate back into the image, as between two mirrors.
Expr reflected(Expr coordinate, const Size& extent, bool align_corners) {
  const double low = align_corners ? 0 : -0.5;
  const Expr period = size_as(coordinate, max(2 * (align_corners ? extent - 1 : extent), 1));
  const Expr phase = pointwise(ScalarOp::Rem, {abs(coordinate - low), period});
  return minimum(phase, period - phase) + low;
}

Taps grid_taps(const Call& c, Expr unit, const Size& extent) {
  const std::string mode = c.opset() < 20 ? c.choice("mode", {"bilinear", "nearest", "bicubic"})
                                          : c.choice("mode", {"linear", "nearest", "cubic"});
  const std::string padding = c.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool corners = c.flag("align_corners");
  const Expr last = size_as(unit, extent - 1);
  Expr coordinate =
      corners ? (unit + 1.0) * 0.5 * last : ((unit + 1.0) * size_as(unit, extent) - 1.0) * 0.5;
  Taps taps;
  if (mode.ends_with("cubic")) {
    taps = cubic_taps(coordinate);
    for (Tap& tap : taps)
      if (padding == "reflection") tap.place = reflected(tap.place, extent, corners);
  } else {
    if (padding == "reflection") coordinate = reflected(coordinate, extent, corners);
    if (padding != "zeros") coordinate = clamp(coordinate, number(unit, 0), last);
    taps = mode == "nearest" ? Taps{{round(coordinate)}} : linear_taps(coordinate);
  }
  return padding == "zeros" ? zero_outside(std::move(taps), extent) : taps;
}

Operands grid_sample(const Call& c) {
  constexpr int kMostAxes = 4;
  Emitter& emitter = c.emitter();
  const Expr x = c.input(0);
  const int rank = x.rank();
  const Expr given = with_rank(c.input(1), rank, "the grid");
  const Dims points = given.dims(1, rank - 1);
  if (rank - 2 > kMostAxes)
    fail<UnsupportedError>("at most {} spatial axes are supported", kMostAxes);
  const Expr grid = cast(conform(given, concat(concat({x.dim(0)}, points), {rank - 2}), "the grid"),
                         working_type(given.dtype()));
  std::vector<Taps> axes;
  for (int axis = 2; axis < rank; ++axis) {
    const Expr unit = unsqueeze(select(grid, -1, rank - 1 - axis), 1);
    axes.push_back(grid_taps(c, unit, x.dim(axis)));
  }
  const Exprs lead{arange(emitter, x.dim(0), 0, rank), arange(emitter, x.dim(1), 1, rank)};
  return {cast(sample(x, lead, axes), x.dtype())};
}

Operands affine_grid(const Call& c) {
  Emitter& emitter = c.emitter();
  const Dims size = emitter.sizes(c.input(1), "'size'");
  if (size.size() != 4 && size.size() != 5) fail<ModelError>("'size' must have 4 or 5 entries");
  const int spatial = static_cast<int>(size.size()) - 2;
  const Expr given = conform(c.input(0), {size[0], spatial, spatial + 1}, "theta");
  const Expr theta = cast(given, working_type(given.dtype()));
  const auto column = [&](int k) {
    return reshape(select(theta, 2, k),
                   concat(concat({theta.dim(0)}, Dims(spatial, 1)), {spatial}));
  };
  Expr grid = column(spatial);
  for (int k = 0; k < spatial; ++k) {
    const Size extent = emitter.extent(size[size.size() - 1 - k], "a size");
    const Expr twice = counted(theta, extent, spatial - k, spatial + 2) * 2.0;
    const Expr unit = c.flag("align_corners") ? twice / size_as(theta, max(extent - 1, 1))
                                              : (twice + 1.0) / size_as(theta, extent);
    grid = grid + (unit - 1.0) * column(k);
  }
  return {cast(grid, given.dtype())};
}

// ---- Regions of interest

/// Along one axis of each region: its start, the size of a bin, and the samples in one. [R, 3].
Expr sampling_grid(const Call& c, Expr rois, int column, int64_t bins) {
  const bool half_pixel =
      c.opset() >= 16 && c.choice("coordinate_transformation_mode",
                                  {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const auto edge = [&](int which) {
    return select(rois, 1, which) * c.real("spatial_scale", 1) - (half_pixel ? 0.5 : 0);
  };
  const Expr start = edge(column);
  const Expr length = edge(column + 2) - start;
  const Expr bin = (half_pixel ? length : maximum(length, 1)) / static_cast<double>(bins);
  const int64_t ratio = c.integer("sampling_ratio", 0);
  const Expr count = ratio > 0 ? expand(size_as(rois, ratio), bin.dims()) : maximum(ceil(bin), 0);
  return stack({start, bin, count}, 1);
}

Operands roi_align(const Call& c) {
  const Expr x = with_rank(c.input(0), 4, "the input");
  const Size count = c.input(1).dim(0);
  const Expr rois = cast(conform(c.input(1), {count, 4}, "the regions"), working_type(x.dtype()));
  const Expr images =
      c.emitter().add(ir::WrapIndex{x.dim(0)}, {conform(c.input(2), {count}, "batch_indices")});
  const ir::RoiAlign op{c.positive("output_height", 1), c.positive("output_width", 1),
                        c.choice("mode", {"avg", "max"}) == "avg"};
  const Expr grids =
      stack({sampling_grid(c, rois, 1, op.height), sampling_grid(c, rois, 0, op.width)}, 1);
  return {move_axis(c.emitter().add(op, {move_axis(x, 1, -1), grids, images}), -1, 1)};
}

/// Everything is shaped [R, C, height, width, pixels down, pixels across].
Operands max_roi_pool(const Call& c) {
  const Expr x = with_rank(c.input(0), 4, "the input");
  const Expr rois =
      cast(conform(c.input(1), {c.input(1).dim(0), 5}, "the regions"), working_type(x.dtype()));
  const Shape bins = c.node().get<Shape>("pooled_shape");
  if (bins.size() != 2 || bins[0] < 1 || bins[1] < 1)
    fail<ModelError>("pooled_shape must be two positive sizes");
  const auto edge = [&](int column) {
    const Expr place = along(select(rois, 1, column), 0, 6) * c.real("spatial_scale", 1);
    return floor(abs(place) + 0.5) * pointwise(ScalarOp::Sign, {place});
  };
  const auto in_bin = [&](int axis) {
    const Expr start = edge(4 - axis);
    const Expr bin = maximum(edge(6 - axis) - start + 1.0, 1) / static_cast<double>(bins[axis - 2]);
    const Expr nth = counted(rois, bins[axis - 2], axis, 6);
    const Expr pixel = counted(rois, x.dim(axis), axis + 2, 6) - start;
    return (pixel >= floor(nth * bin)) & (pixel < ceil((nth + 1.0) * bin));
  };
  const Expr inside = in_bin(2) & in_bin(3);
  const Expr images = reshape(gather(x, cast(select(rois, 1, 0), DType::I64), 0),
                              {rois.dim(0), x.dim(1), 1, 1, x.dim(2), x.dim(3)});
  const auto any = [](Expr all) { return reduce(ReduceKind::Max, all, {4, 5}, false); };
  return {
      where(any(inside), any(where(inside, images, -std::numeric_limits<double>::infinity())), 0)};
}

// ---- DeformConv. The samples are shaped [N, offset groups, channels of one, taps, positions].

Operands deform_conv(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr w = c.input(1);
  const int64_t groups = c.positive("group", 1);
  const int64_t offset_groups = c.positive("offset_group", 1);
  const Sliding sliding = read_window(c, kernel_of(c, w), c.input(0));
  const Expr x = conform_axis(c.input(0), 1, w.dim(1) * groups, "the input");
  require_fits(sliding, x);
  const int rank = sliding.rank();
  const Dims kernel = to_dims(sliding.kernel);
  Dims output;
  for (int axis = 0; axis < rank; ++axis)
    output.push_back(sliding.positions(axis, x.dim(axis + 2)));
  const Size each = floor_div(x.dim(1), offset_groups);
  emitter.require_equal(x.dim(1), each * offset_groups,
                        "the offset groups must share the channels evenly");
  const Dims grid{product(kernel), product(output)};
  const auto per_tap = [&](size_t input, int64_t width, std::string_view what) {
    const Expr given =
        conform(c.input(input), concat({x.dim(0), grid[0] * offset_groups * width}, output), what);
    return reshape(cast(given, working_type(x.dtype())),
                   {x.dim(0), offset_groups, 1, grid[0], width, grid[1]});
  };
  const Expr offsets = per_tap(2, rank, "the offsets");
  const Dims at = indices_over(grid);
  std::vector<Taps> axes;
  for (int axis = 0; axis < rank; ++axis) {
    const Size tap = mod(floor_div(at[0], row_major_strides(kernel)[axis]), kernel[axis]);
    const Size position = mod(floor_div(at[1], row_major_strides(output)[axis]), output[axis]);
    const Size place =
        position * sliding.strides[axis] + tap * sliding.dilations[axis] - sliding.before[axis];
    const Expr coordinate =
        cast(emitter.add(ir::Iota{grid, place}, {}), offsets.dtype()) + select(offsets, 4, axis);
    axes.push_back(zero_outside(linear_taps(coordinate), x.dim(axis + 2)));
  }
  const Expr channels = reshape(arange(emitter, x.dim(1)), {offset_groups, each, 1, 1});
  Expr columns = sample(x, {arange(emitter, x.dim(0), 0, 5), channels}, axes);
  if (c.optional(4)) columns = columns * squeeze(per_tap(4, 1, "the mask"), 4);
  const Size depth = w.dim(1) * grid[0];
  const Expr y = matmul(reshape(w, {groups, floor_div(w.dim(0), groups), depth}),
                        reshape(cast(columns, x.dtype()), {x.dim(0), groups, depth, grid[1]}));
  return {add_bias(reshape(y, concat({x.dim(0), w.dim(0)}, output)), c.optional(3))};
}

}  // namespace

Operators sampling_operators() {
  return {
      {"AffineGrid", 20, affine_grid},
      {"DeformConv", 19, deform_conv},
      {"GridSample", 16, grid_sample, "more than 4 spatial axes"},
      {"MaxRoiPool", 1, max_roi_pool},
      {"RoiAlign", 10, roi_align},
  };
}

}  // namespace plumb::import
