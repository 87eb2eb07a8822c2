#include <algorithm>
#include <cmath>
#include <numeric>

#include "import/operators.h"

// Source coordinates are exact fractions of sizes, so the pixels to read are index expressions, and
// a tie is never decided by rounding.
namespace plumb::import {
namespace {

/// Fractions count in 1 / kUnit. A constant scale gets a finer unit, which no size read at run time
/// would have room for.
constexpr int64_t kUnit = int64_t{1} << 30;
constexpr int64_t kFineUnit = int64_t{1} << 40;

/// The denominator is positive.
struct Fraction {
  Size numerator;
  Size denominator = 1;
};

Fraction reduced(const Size& numerator, const Size& denominator) {
  if (denominator == 0) return {0, 1};
  if (const auto whole = divide_exactly(numerator, denominator)) return {*whole, 1};
  if (const auto part = divide_exactly(denominator, numerator);
      part && numerator != 0 && part->bounds().lo > 0)
    return {1, *part};
  const int64_t common = std::gcd(numerator.known_divisor(), denominator.known_divisor());
  return {floor_div(numerator, common), floor_div(denominator, common)};
}

/// Each element of a float vector, in whole units. A float32 of 2^24 units or more is exact.
std::vector<Fraction> fractions_of(Expr values, std::string_view what,
                                   int64_t unit_of_constants = kUnit) {
  Emitter& emitter = values.emitter();
  const int64_t unit = emitter.try_constant(values) ? unit_of_constants : kUnit;
  const Expr units = round(cast(values, DType::F64) * static_cast<double>(unit));
  std::vector<Fraction> fractions;
  for (const Size& count : emitter.sizes(cast(units, DType::I64), what))
    fractions.push_back(reduced(count, unit));
  return fractions;
}

struct Axis {
  int axis = 0;
  Size from;
  Size to;
  Fraction scale;
  Fraction start{0};  ///< Of the region of interest.
  Fraction end{1};
  bool exact = true;  ///< The scale is not a float32 that only comes near what was meant.
  Expr given_scale;
};

class Resizer {
 public:
  explicit Resizer(const Call& c)
      : c_(c),
        emitter_(c.emitter()),
        legacy_(c.opset() < 11),
        mode_(c.choice("mode", {"nearest", "linear", "cubic"})),
        coordinates_(legacy_ ? "asymmetric"
                             : c.choice("coordinate_transformation_mode",
                                        {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                         "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                         "tf_crop_and_resize"})) {}

  Expr run() const {
    const Expr x = c_.input(0);
    const std::vector<Axis> axes = read_axes(x);
    const Expr y = mode_ == "nearest" ? nearest(x, axes) : blended(x, axes);
    return crops() ? extrapolated(y, axes) : y;
  }

 private:
  bool crops() const { return coordinates_ == "tf_crop_and_resize"; }

  Expr given(size_t input) const {
    const Expr values = c_.optional(input);
    return values && values.count() != 0 ? values : Expr();
  }

  std::vector<Axis> read_axes(Expr x) const {
    std::vector<Axis> axes;
    for (const int axis :
         c_.has("axes") ? normalize_axes(c_.integers("axes"), x.rank()) : axis_range(0, x.rank()))
      axes.push_back({axis, x.dim(axis)});
    const Dims length{std::ssize(axes)};
    Expr scales = given(legacy_ ? 1 : 2);
    if (c_.has("scales")) {
      const auto& values = c_.node().get<std::vector<float>>("scales");
      scales = emitter_.literal(Tensor({std::ssize(values)}, values));
    }
    if (static_cast<bool>(scales) == static_cast<bool>(given(3)))
      fail<ModelError>("exactly one of 'scales' and 'sizes' must be given");
    if (crops() && given(1)) {
      const auto roi = fractions_of(conform(given(1), {2 * length[0]}, "'roi'"), "'roi'");
      for (size_t i = 0; i < axes.size(); ++i) {
        axes[i].start = roi[i];
        axes[i].end = roi[i + axes.size()];
      }
    }
    scales ? set_scales(axes, conform(scales, length, "'scales'"))
           : set_sizes(axes, emitter_.sizes(conform(given(3), length, "'sizes'"), "'sizes'"));
    for (const Axis& a : axes) {
      if (a.from != a.to) emitter_.require(at_least(a.from, 1), "an empty axis cannot be resized");
    }
    return axes;
  }

  void set_scales(std::vector<Axis>& axes, Expr scales) const {
    const std::vector<Fraction> fractions = fractions_of(scales, "'scales'", kFineUnit);
    for (size_t i = 0; i < axes.size(); ++i) {
      Axis& a = axes[i];
      a.scale = fractions[i];
      a.given_scale = select(scales, 0, static_cast<int64_t>(i));
      emitter_.require(at_least(a.scale.numerator, 1), "a scale must be positive");
      // The size is the floor of a float32 product, which only a long fraction makes inexact.
      a.exact = a.scale.numerator.is_constant() && provably(less_than(a.scale.denominator, 1024));
      if (a.exact) {
        a.to = floor_div(a.from * a.scale.numerator, a.scale.denominator);
      } else {
        const Expr size = size_as(scales, a.from) * a.given_scale;
        a.to = emitter_.extent(emitter_.one_size(cast(size, DType::I64), "a size"), "a size");
      }
    }
  }

  void set_sizes(std::vector<Axis>& axes, const Dims& sizes) const {
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i].to = emitter_.extent(sizes[i], "a size");
      axes[i].scale = axes[i].to == axes[i].from ? Fraction{1} : reduced(axes[i].to, axes[i].from);
    }
    const std::string policy =
        c_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (policy == "stretch" || axes.empty()) return;
    Fraction best = axes[0].scale;
    for (const Axis& a : axes) {
      const Size lead = a.scale.numerator * best.denominator - best.numerator * a.scale.denominator;
      const Condition keeps = at_least(policy == "not_larger" ? lead : -lead, 0);
      best = {emitter_.choose(keeps, best.numerator, a.scale.numerator),
              emitter_.choose(keeps, best.denominator, a.scale.denominator)};
    }
    for (Axis& a : axes) {
      a.scale = best;
      a.to = floor_div(2 * a.from * best.numerator + best.denominator, 2 * best.denominator);
    }
  }

  bool unchanged(const Axis& a) const {
    return a.from == a.to && a.scale.numerator == a.scale.denominator && a.start.numerator == 0 &&
           a.end.numerator == a.end.denominator;
  }

  /// The input's coordinate that element i of the output stands for.
  Fraction source(const Axis& a, const Size& i) const {
    const auto& [up, down] = a.scale;
    if (coordinates_ == "asymmetric") return {i * down, up};
    if (coordinates_ == "tf_half_pixel_for_nn") return {(2 * i + 1) * down, 2 * up};
    if (coordinates_ == "half_pixel_symmetric")
      return {(2 * i + 1 - a.to) * down + (a.from - 1) * up, 2 * up};
    if (coordinates_ == "align_corners" || crops()) return corner_source(a, i);
    const Size centre = (2 * i + 1) * down - up;
    if (coordinates_ == "half_pixel") return {centre, 2 * up};
    return {emitter_.choose(at_least(a.to, 2), centre, 0, true), 2 * up};
  }

  Fraction corner_source(const Axis& a, const Size& i) const {
    const Size span = a.to - 1;
    if (!crops()) return {i * (a.from - 1), max(span, 1)};
    const Size unit = max(a.start.denominator, a.end.denominator);
    const Size start = a.start.numerator * floor_div(unit, a.start.denominator);
    const Size end = a.end.numerator * floor_div(unit, a.end.denominator);
    if (!emitter_.insist(at_least(span, 1), true)) return {(start + end) * (a.from - 1), 2 * unit};
    return {(start * span + i * (end - start)) * (a.from - 1), unit * span};
  }

  static Size inside(const Axis& a, const Size& place) { return max(min(place, a.from - 1), 0); }

  std::string nearest_mode() const {
    if (legacy_) return "floor";
    return c_.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  }

  /// source(), in float32 as the scale was given: 3 / 0.6F is 5, though the exact quotient is less.
  Expr source_in_float(const Axis& a) const {
    const Expr i = cast(arange(emitter_, a.to), DType::F32);
    const Expr scale = cast(a.given_scale, DType::F32);
    if (coordinates_ == "asymmetric") return i / scale;
    if (coordinates_ == "tf_half_pixel_for_nn") return (i + 0.5) / scale;
    if (coordinates_ == "half_pixel") return (i + 0.5) / scale - 0.5;
    const Expr tops =
        cast(tabulate(emitter_, a.to, [&](const Size& k) { return source(a, k).numerator; }),
             DType::F64);
    return cast(tops / size_as(tops, source(a, 0).denominator) + 0.5, DType::F32) - 0.5;
  }

  Expr nearest_in_float(Expr x, const Axis& a) const {
    const Expr place = cast(source_in_float(a), DType::F64);
    const std::string rounding = nearest_mode();
    const Expr chosen = rounding == "floor"                ? floor(place)
                        : rounding == "ceil"               ? ceil(place)
                        : rounding == "round_prefer_floor" ? ceil(place - 0.5)
                                                           : floor(place + 0.5);
    return gather(x, clamp(cast(chosen, DType::I64), emitter_.size(0), emitter_.size(a.from - 1)),
                  a.axis);
  }

  Size nearest_source(const Axis& a, const Size& i) const {
    const auto [top, bottom] = source(a, i);
    const std::string rounding = nearest_mode();
    const bool repeats = a.scale.denominator == 1 && a.to == a.from * a.scale.numerator &&
                         (rounding.starts_with("round")
                              ? coordinates_ == "half_pixel" || coordinates_ == "pytorch_half_pixel"
                              : rounding == "floor" && coordinates_ == "asymmetric");
    if (repeats) return floor_div(i, a.scale.numerator);
    if (rounding == "floor") return inside(a, floor_div(top, bottom));
    if (rounding == "ceil") return inside(a, floor_div(top + bottom - 1, bottom));
    const int64_t tie = rounding == "round_prefer_floor" ? 1 : 0;
    return inside(a, floor_div(2 * top + bottom - tie, 2 * bottom));
  }

  Expr nearest(Expr x, std::vector<Axis> axes) const {
    for (const Axis& a : axes)
      if (!a.exact) x = nearest_in_float(x, a);
    std::erase_if(axes, [&](const Axis& a) { return !a.exact || unchanged(a); });
    if (axes.empty()) return x;
    ir::Remap op{x.dims()};
    for (const Axis& a : axes) op.dims[a.axis] = a.to;
    op.coordinates = indices_over(op.dims);
    for (const Axis& a : axes) op.coordinates[a.axis] = nearest_source(a, op.coordinates[a.axis]);
    return emitter_.add(std::move(op), {x});
  }

  /// The weight of a pixel at this distance, which is not negative.
  Expr filter(Expr distance) const {
    const Expr& d = distance;
    if (mode_ == "linear") return maximum(1.0 - d, 0);
    const double a = c_.real("cubic_coeff_a", -0.75F);
    const Expr near = (d * (a + 2) - (a + 3)) * d * d + 1.0;
    const Expr far = (((d - 5.0) * d + 8.0) * d - 4.0) * a;
    return where(d <= 1.0, near, where(d < 2.0, far, 0));
  }

  /// Two or four taps, written out.
  Expr interpolate(Expr x, const Axis& a) const {
    const int64_t radius = mode_ == "linear" ? 1 : 2;
    const DType type = working_type(x.dtype());
    const Expr remainder = cast(tabulate(emitter_, a.to,
                                         [&](const Size& i) {
                                           const auto [top, bottom] = source(a, i);
                                           return mod(top, bottom);
                                         }),
                                type);
    const Expr phase = remainder / size_as(remainder, source(a, 0).denominator);
    Expr sum;
    for (int64_t tap = 1 - radius; tap <= radius; ++tap) {
      const Expr pixels = remap_axis(x, a.axis, a.to, [&](const Size& i) {
        const auto [top, bottom] = source(a, i);
        return inside(a, floor_div(top, bottom) + tap);
      });
      const auto offset = static_cast<double>(tap);
      const Expr weight =
          radius == 1 && tap == 1 ? phase : filter(tap <= 0 ? phase - offset : offset - phase);
      const Expr term = cast(pixels, type) * along(weight, a.axis, x.rank());
      sum = sum ? sum + term : term;
    }
    return sum;
  }

  /// Any number of taps, along an axis of their own, with weights that are made to sum to 1.
  Expr filtered(Expr x, const Axis& a) const {
    const auto& [up, down] = a.scale;
    // Antialiasing stretches the filter by 1 / scale, where the image shrinks.
    const Fraction stretch = c_.flag("antialias") ? Fraction{max(up, down), up} : Fraction{1};
    const Size radius =
        ceil_div((mode_ == "linear" ? 1 : 2) * stretch.numerator, stretch.denominator);
    const auto place = [&](const Size& i, const Size& tap) {
      const auto [top, bottom] = source(a, i);
      return floor_div(top, bottom) + tap + 1 - radius;
    };
    const Dims grid{a.to, 2 * radius};
    const Dims at = indices_over(grid);
    const auto [top, bottom] = source(a, at[0]);
    const DType type = working_type(x.dtype());
    const Expr gap = cast(
        emitter_.add(ir::Iota{grid, (at[1] + 1 - radius) * bottom - mod(top, bottom)}, {}), type);
    Expr weights = filter(abs(gap) / size_as(gap, bottom) * size_as(gap, stretch.denominator) /
                          size_as(gap, stretch.numerator));
    if (c_.flag("exclude_outside")) {
      const Expr places = emitter_.add(ir::Iota{grid, place(at[0], at[1])}, {});
      weights = where((places >= 0.0) & (places < emitter_.size(a.from)), weights, 0);
    }
    weights = weights / reduce(ReduceKind::Sum, weights, {1});

    ir::Remap op{concat(concat(x.dims(0, a.axis), grid), x.dims(a.axis + 1, x.rank()))};
    op.coordinates = indices_over(op.dims);
    op.coordinates[a.axis] = inside(a, place(op.coordinates[a.axis], op.coordinates[a.axis + 1]));
    op.coordinates.erase(op.coordinates.begin() + a.axis + 1);
    const Expr pixels = cast(emitter_.add(std::move(op), {x}), type);
    const Expr spread = reshape(weights, concat(grid, Dims(x.rank() - a.axis - 1, 1)));
    return reduce(ReduceKind::Sum, pixels * spread, {a.axis + 1}, false);
  }

  Expr blended(Expr x, const std::vector<Axis>& axes) const {
    const bool plain = !c_.flag("antialias") && !c_.flag("exclude_outside");
    Expr y = x;
    for (const Axis& a : axes)
      if (!unchanged(a)) y = plain ? interpolate(y, a) : filtered(y, a);
    return cast(is_float(y.dtype()) && !is_float(x.dtype()) ? round(y) : y, x.dtype());
  }

  Expr extrapolated(Expr y, const std::vector<Axis>& axes) const {
    ir::Remap op{y.dims(), indices_over(y.dims())};
    for (const Axis& a : axes) {
      if (unchanged(a)) continue;
      const auto [top, bottom] = source(a, op.coordinates[a.axis]);
      op.mask.insert(op.mask.end(), {at_least(top, 0), at_least((a.from - 1) * bottom, top)});
    }
    if (op.mask.empty()) return y;
    return emitter_.add(std::move(op), {y, number(y, c_.real("extrapolation_value", 0))});
  }

  const Call& c_;
  Emitter& emitter_;
  bool legacy_;  ///< Upsample, and Resize at opset 10.
  std::string mode_;
  std::string coordinates_;
};

Operands resize(const Call& c) { return {Resizer(c).run()}; }

}  // namespace

Operators resize_operators() { return {{"Resize", 10, resize}, {"Upsample", 7, resize}}; }

}  // namespace plumb::import
