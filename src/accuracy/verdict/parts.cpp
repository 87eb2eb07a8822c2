#include "accuracy/verdict/parts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "accuracy/verdict/compare.h"
#include "reference/array.h"

namespace plumb::accuracy {
namespace {

using ElementKind = ElementFloors::Kind;

/// A tensor has thousands of parts and none may fail by chance, so their margin is wider than a
/// whole tensor's. It is wider still where a few elements carry a part's floor.
constexpr double kPartMargin = 2 * kMargin;
constexpr double kSmallPartMargin = 4 * kMargin;
constexpr double kFewCarriers = 8;
/// Indices with fewer elements than this are also judged in runs and strides.
constexpr int64_t kAmplePart = 32;
/// Indices with fewer elements than the first are judged alone only on an axis up to the second.
constexpr int64_t kTinyPart = 8;
constexpr int64_t kShortAxis = 64;
constexpr int64_t kLongestStride = 1024;
constexpr double kNeighboursShare = 0.5;
/// An element is lost if it is off by this share of itself, and by more than fp16 can underflow.
constexpr double kLostShare = 0.25;
constexpr double kLeastLoss = 0x1p-20;
/// Two powers of two make one class of magnitudes; float64 has exponents from -1074 to 1023.
constexpr int kLeastFloat64Exponent = -1074;
constexpr int kMagnitudeClasses = 1049;

/// What is summed over the elements of one part. Those near zero count only in the last two.
struct PartSums {
  double count = 0;
  double error_squares = 0;
  double floor_squares = 0;
  double largest_error = 0;
  double largest_floor = 0;
  double largest_exact = 0;
  double largest_got = 0;
  double nonzero = 0;
  double lost = 0;

  void add(const PartSums& more) {
    count += more.count;
    error_squares += more.error_squares;
    floor_squares += more.floor_squares;
    nonzero += more.nonzero;
    lost += more.lost;
    if (more.largest_error > largest_error) largest_error = more.largest_error;
    if (more.largest_floor > largest_floor) largest_floor = more.largest_floor;
    if (more.largest_exact > largest_exact) largest_exact = more.largest_exact;
    if (more.largest_got > largest_got) largest_got = more.largest_got;
  }

  double margin() const {
    return floor_squares >= kFewCarriers * largest_floor * largest_floor ? kPartMargin
                                                                         : kSmallPartMargin;
  }
  double times_floor() const {
    return std::max(ratio(largest_error, largest_floor),
                    std::sqrt(ratio(error_squares, floor_squares)));
  }
};
using PartList = std::vector<PartSums>;

PartSums sums_of_element(double got, double exact, double floor, bool counts) {
  const double error = std::abs(got - exact), magnitude = std::abs(exact);
  const double nonzero = magnitude > 0 ? 1 : 0;
  const double lost = error > kLostShare * magnitude && error > kLeastLoss ? nonzero : 0;
  if (!counts) return {.nonzero = nonzero, .lost = lost};
  return {1, error * error, floor * floor, error, floor, magnitude, std::abs(got), nonzero, lost};
}

int magnitude_class(double value) { return (std::ilogb(value) - kLeastFloat64Exponent) / 2; }

/// The sums for each index of each axis, for each magnitude, and for two more parts.
struct TensorSums {
  std::vector<PartList> axes;
  PartList magnitudes = PartList(kMagnitudeClasses);
  PartSums near_zero;
  PartSums unmasked;
  bool has_masks = false;

  TensorSums(std::span<const double> got, const ElementFloors& floors) {
    const Shape& shape = floors.shape();
    for (const int64_t extent : shape) axes.emplace_back(extent);
    const auto exact = floors.exact(), own = floors.floors();
    const auto kinds = floors.kinds();
    const int64_t length = shape.empty() ? 1 : shape.back();
    for (int64_t row = 0; row * length < std::ssize(got); ++row) {
      PartSums in_row;
      for (int64_t k = 0, i = row * length; k < length; ++k, ++i) {
        if (kinds[i] == ElementKind::NotFinite) continue;
        const bool is_near_zero = kinds[i] == ElementKind::NearZero;
        const PartSums element = sums_of_element(got[i], exact[i], own[i], !is_near_zero);
        if (is_near_zero) {
          near_zero.add(sums_of_element(got[i], exact[i], floors.near_zero_floor(), true));
        } else {
          magnitudes[magnitude_class(exact[i])].add(element);
        }
        has_masks |= kinds[i] == ElementKind::Mask;
        if (kinds[i] == ElementKind::Mask) continue;
        in_row.add(element);
        if (!shape.empty()) axes.back()[k].add(element);
      }
      unmasked.add(in_row);
      for (int64_t axis = std::ssize(shape) - 2, rest = row; axis >= 0; rest /= shape[axis--])
        axes[axis][rest % shape[axis]].add(in_row);
    }
  }

  /// Where values cross zero, a small one may be what is left of large terms, and then errs as its
  /// neighbours do. The draws show that only by chance, so the classes of magnitude are given a
  /// share of the floor of each element's quietest row or column.
  void allow_for_cancellation(std::span<const double> got, const ElementFloors& floors) {
    const auto exact = floors.exact();
    if (std::ranges::none_of(exact, [](double x) { return x <= 0; })) return;
    const auto typical = [](const PartSums& part) {
      return std::sqrt(ratio(part.floor_squares, part.count));
    };
    magnitudes.assign(kMagnitudeClasses, {});
    for (int64_t i = 0; i < std::ssize(got); ++i) {
      const ElementKind kind = floors.kinds()[i];
      if (kind == ElementKind::NotFinite || kind == ElementKind::NearZero) continue;
      double quietest = typical(unmasked);
      for (int64_t axis = std::ssize(axes) - 1, rest = i; axis >= 0;
           rest /= floors.shape()[axis--]) {
        const PartSums& part = axes[axis][rest % floors.shape()[axis]];
        if (part.count >= kTinyPart) quietest = std::min(quietest, typical(part));
      }
      const double floor = std::max(floors.floors()[i], kNeighboursShare * quietest);
      magnitudes[magnitude_class(exact[i])].add(sums_of_element(got[i], exact[i], floor, true));
    }
  }

  /// How many times their floor the errors of the largest values are; a tolerance vouches for
  /// those.
  double accepted_times_floor() const {
    PartSums largest;
    if (unmasked.count == 0) return 1;
    const int top = magnitude_class(unmasked.largest_exact);
    for (int k = std::max(top - 1, 0); k <= top; ++k) largest.add(magnitudes[k]);
    return std::max(1.0, std::sqrt(ratio(largest.error_squares, largest.floor_squares)));
  }
};

/// Parts that together make up the tensor, and how to name them.
struct Partition {
  const PartList& parts;
  std::function<FailedPart(int64_t)> name;
};

FailedPart described(FailedPart part, const PartSums& sums, int64_t count) {
  part.count = count;
  part.error = ratio(sums.largest_error, sums.largest_exact);
  part.floor = ratio(sums.largest_floor, sums.largest_exact);
  return part;
}

class PartJudge {
 public:
  PartJudge(const TensorSums& sums, std::optional<double> tolerance)
      : sums_(sums), tolerance_(tolerance), scale_(tolerance ? sums.accepted_times_floor() : 1) {}

  /// Of the parts that fail, one that is easier to picture is named first.
  PartFindings run(const Shape& shape) {
    const int rank = static_cast<int>(shape.size());
    const auto size_of = [&](int axis) { return element_count(shape) / shape[axis]; };
    for (int axis = 0; axis < rank; ++axis) {
      if (shape[axis] > 1 && (size_of(axis) >= kTinyPart || shape[axis] <= kShortAxis))
        judge_indices(axis);
    }
    for (int axis = 0; axis < rank && !findings_.failed; ++axis) {
      if (size_of(axis) >= kAmplePart) continue;
      judge_strides(axis);
      judge_runs(axis, (kAmplePart + size_of(axis) - 1) / size_of(axis));
    }
    if (!findings_.failed && sums_.has_masks)
      judge({{sums_.unmasked}, [](int64_t) { return FailedPart{"what is not masked"}; }});
    // A tolerance allows noise that swamps the smallest values of any part.
    if (!findings_.failed && !tolerance_) judge_magnitudes();
    return findings_;
  }

 private:
  bool is_ruined(const PartSums& part) const {
    // One or two elements may be small by chance, but noise does not make them exactly zero.
    return (part.count >= 3 || part.largest_got == 0) && part.largest_error > kLeastLoss &&
           part.largest_error > std::max(kRuinousError, *tolerance_) * part.largest_exact;
  }

  void judge(const Partition& partition) {
    // After all the draws, the chance of an error of m floors falls as the eighth power of m.
    const double crowding =
        std::max(1.0, std::pow(static_cast<double>(partition.parts.size()) / 1024, 1.0 / 8));
    int64_t failures = 0, worst = -1;
    for (int64_t k = 0; k < std::ssize(partition.parts); ++k) {
      const PartSums& part = partition.parts[k];
      if (part.largest_error == 0 || (tolerance_ && !is_ruined(part))) continue;
      const double excess = part.times_floor() / (part.margin() * crowding * scale_);
      if (!(excess > 1)) continue;
      ++failures;
      if (excess <= findings_.excess) continue;
      findings_.excess = excess;
      worst = k;
    }
    if (worst >= 0)
      findings_.failed = described(partition.name(worst), partition.parts[worst], failures);
  }

  /// A few parts may be lost in the noise because they are near zero by chance, but not an eighth.
  void look_for_ruin(const Partition& partition) {
    double lost = 0;
    int64_t count = 0, first = -1;
    for (int64_t k = 0; k < std::ssize(partition.parts) && !findings_.ruined; ++k) {
      const PartSums& part = partition.parts[k];
      if (2 * part.nonzero < kAmplePart || 2 * part.lost <= part.nonzero) continue;
      lost += part.nonzero;
      if (count++ == 0) first = k;
    }
    if (count > 0 && 8 * lost >= sums_.unmasked.nonzero)
      findings_.ruined = described(partition.name(first), partition.parts[first], count);
  }

  void judge_indices(int axis) {
    const auto name = [=](int64_t k) {
      return FailedPart{fmt::format("index {} of axis {}", k, axis), axis, k};
    };
    judge({sums_.axes[axis], name});
    look_for_ruin({sums_.axes[axis], name});
  }

  /// Columns that were interleaved by flattening, such as x, y and score.
  void judge_strides(int axis) {
    const PartList& indices = sums_.axes[axis];
    const int64_t extent = std::ssize(indices);
    for (int64_t stride = 2; stride <= std::min(extent / 2, kLongestStride); ++stride) {
      if (extent % stride != 0 || findings_.failed) continue;
      PartList parts(stride);
      for (int64_t k = 0; k < extent; ++k) parts[k % stride].add(indices[k]);
      const auto name = [=](int64_t k) {
        return FailedPart{fmt::format("indices {}, {}, ... of axis {}", k, k + stride, axis), axis,
                          k};
      };
      judge({parts, name});
      look_for_ruin({parts, name});
    }
  }

  void judge_runs(int axis, int64_t length) {
    const PartList& indices = sums_.axes[axis];
    const int64_t extent = std::ssize(indices);
    if (extent <= length || findings_.failed) return;
    PartList parts((extent + length - 1) / length);
    for (int64_t k = 0; k < extent; ++k) parts[k / length].add(indices[k]);
    const auto name = [=](int64_t k) {
      const int64_t first = k * length, last = std::min(first + length, extent) - 1;
      return FailedPart{fmt::format("indices {} to {} of axis {}", first, last, axis), axis, first};
    };
    judge({parts, name});
  }

  void judge_magnitudes() {
    judge({sums_.magnitudes, [](int64_t k) {
             const double low = std::ldexp(1.0, static_cast<int>(2 * k) + kLeastFloat64Exponent);
             return FailedPart{fmt::format("the values of {:.2g} to {:.2g}", low, 4 * low)};
           }});
    // All of these share one floor, which may come from a single element.
    PartSums near_zero = sums_.near_zero;
    near_zero.error_squares = near_zero.floor_squares = 0;
    judge({{near_zero}, [](int64_t) { return FailedPart{"the values near zero"}; }});
  }

  const TensorSums& sums_;
  const std::optional<double> tolerance_;
  const double scale_;
  PartFindings findings_;
};

/// Lowers each allowance to that of the element's index along the axis.
void limit_by_axis(std::span<double> allowed, const ElementFloors& floors, const PartList& parts,
                   int axis) {
  const int64_t run = element_count(reference::part_of(floors.shape(), axis + 1));
  const auto exact = floors.exact(), own = floors.floors();
  for (int64_t i = 0; i < std::ssize(allowed); ++i) {
    const PartSums& part = parts[i / run % std::ssize(parts)];
    if (exact[i] == 0 || part.count < kTinyPart) continue;
    allowed[i] = std::min(allowed[i], part.margin() * std::max(part.largest_floor, own[i]));
  }
}

}  // namespace

PartFindings judge_parts(const Tensor& got, const ElementFloors& floors,
                         std::optional<double> tolerance) {
  const Tensor wide = got.to(DType::F64);
  TensorSums sums(wide.values<double>(), floors);
  PartFindings findings = PartJudge(sums, tolerance).run(floors.shape());
  if (!findings.failed || tolerance) return findings;
  sums.allow_for_cancellation(wide.values<double>(), floors);
  return PartJudge(sums, tolerance).run(floors.shape());
}

Tensor allowed_errors(const ElementFloors& floors) {
  const auto exact = floors.exact();
  const TensorSums sums(exact, floors);
  Tensor result(DType::F64, floors.shape());
  const std::span<double> allowed = result.values<double>();
  for (size_t i = 0; i < allowed.size(); ++i) {
    if (floors.kinds()[i] == ElementKind::NearZero) {
      allowed[i] = kSmallPartMargin * floors.near_zero_floor();
    } else if (floors.kinds()[i] != ElementKind::NotFinite) {
      const PartSums& part = sums.magnitudes[magnitude_class(exact[i])];
      allowed[i] = part.margin() * part.largest_floor;
    }
  }
  for (int axis = 0; axis < result.rank(); ++axis)
    limit_by_axis(allowed, floors, sums.axes[axis], axis);
  return result;
}

}  // namespace plumb::accuracy
