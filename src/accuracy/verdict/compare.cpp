#include "accuracy/verdict/compare.h"

#include <algorithm>
#include <cmath>

#include "reference/array.h"

namespace plumb::accuracy {
namespace {

using Reals = std::span<const double>;

Shape index_at(int64_t position, const Shape& shape) {
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    index[axis] = position % shape[axis];
  return index;
}

/// Infinite where one side is not finite and the other is not the same.
double distance(double got, double exact) {
  if (same_value(got, exact)) return 0;
  return std::isfinite(got) && std::isfinite(exact) ? std::abs(got - exact) : HUGE_VAL;
}

/// Integers past 2^53 can differ and yet be one float64.
Tensor distances(const Tensor& got, const Tensor& exact, Reals x, Reals y) {
  Tensor result = Tensor::uninitialized(DType::F64, exact.shape());
  const auto gaps = result.values<double>();
  std::ranges::transform(x, y, gaps.begin(), distance);
  if (is_float(got.dtype()) || is_float(exact.dtype())) return result;
  const Tensor a = got.to(DType::I64), b = exact.to(DType::I64);
  for (size_t i = 0; i < gaps.size(); ++i) {
    if (a.values<int64_t>()[i] != b.values<int64_t>()[i]) gaps[i] = std::max(gaps[i], 1.0);
  }
  return result;
}

void count_specials(Reals values, int64_t& nans, int64_t& infinities) {
  for (const double value : values) {
    nans += std::isnan(value);
    infinities += std::isinf(value);
  }
}

/// Squares are summed in units of the largest value, so that they cannot overflow.
void measure(Reals got, Reals exact, Reals gaps, Comparison& c) {
  const double unit = c.exact_max > 1e-300 ? c.exact_max : 1, per_unit = 1 / unit;
  double gap_sum = 0, gap_squares = 0, got_squares = 0, exact_squares = 0, products = 0;
  for (size_t i = 0; i < gaps.size(); ++i) {
    const double x = got[i] * per_unit, y = exact[i] * per_unit, gap = gaps[i] * per_unit;
    c.unequal_count += gap != 0;
    size_t bin = 0;
    for (const double threshold : Comparison::kThresholds) bin += gap > threshold;
    ++c.histogram[bin];
    if (!std::isfinite(x) || !std::isfinite(y)) continue;
    c.max_absolute = std::max(c.max_absolute, gaps[i]);
    if (y != 0 && gap > c.max_relative * std::abs(y)) c.max_relative = gap / std::abs(y);
    gap_sum += gap;
    gap_squares += gap * gap;
    got_squares += x * x;
    exact_squares += y * y;
    products += x * y;
  }
  const auto count = static_cast<double>(gaps.size());
  c.mean_absolute = gap_sum / count * unit;
  c.rms_absolute = std::sqrt(gap_squares / count) * unit;
  c.exact_rms = std::sqrt(exact_squares / count) * unit;
  if (gap_squares > 0)
    c.cosine = ratio(products, std::sqrt(got_squares) * std::sqrt(exact_squares));
}

int64_t worst_channel(Reals gaps, const Shape& shape) {
  const int axis = shape.size() <= 3 ? static_cast<int>(shape.size()) - 1 : 1;
  const int64_t run = element_count(reference::part_of(shape, axis + 1));
  std::vector<double> totals(shape[axis]);
  for (auto gap = gaps.begin(); gap != gaps.end();) {
    for (double& total : totals) {
      for (int64_t i = 0; i < run; ++i, ++gap) total += *gap * *gap;
    }
  }
  return std::ranges::max_element(totals) - totals.begin();
}

}  // namespace

Comparison compare(const Tensor& got, const Tensor& exact) {
  Comparison c{.dtype = got.dtype(), .shape = got.shape(), .exact_shape = exact.shape()};
  const Tensor wide_got = got.to(DType::F64), wide_exact = exact.to(DType::F64);
  const Reals x = wide_got.values<double>(), y = wide_exact.values<double>();
  count_specials(x, c.nan_count, c.inf_count);
  count_specials(y, c.exact_nan_count, c.exact_inf_count);
  c.exact_max = largest_magnitude(wide_exact, HUGE_VAL);
  if (c.shape != c.exact_shape) {
    c.error = c.l2_error = HUGE_VAL;
    c.cosine = 0;
    return c;
  }
  if (x.empty()) return c;

  const Tensor gap_tensor = distances(got, exact, x, y);
  const Reals gaps = gap_tensor.values<double>();
  measure(x, y, gaps, c);
  const auto worst = std::ranges::max_element(gaps) - gaps.begin();
  c.worst_index = index_at(worst, c.shape);
  c.worst_got = x[worst];
  c.worst_exact = y[worst];
  c.error = ratio(gaps[worst], c.exact_max);
  c.l2_error = std::isinf(gaps[worst]) ? HUGE_VAL : ratio(c.rms_absolute, c.exact_rms);
  if (c.unequal_count > 0 && got.rank() >= 2) c.worst_channel = worst_channel(gaps, c.shape);
  return c;
}

double largest_magnitude(const Tensor& tensor, double limit) {
  const Tensor wide = tensor.to(DType::F64);
  double largest = 0;
  for (const double value : wide.values<double>()) {
    if (std::abs(value) > largest && std::abs(value) < limit) largest = std::abs(value);
  }
  return largest;
}

Tensor sample_of(const Tensor& tensor, int64_t count) {
  if (tensor.count() <= count) return tensor.to(DType::F64).reshaped({tensor.count()});
  // Steps of a large prime favour no row, column or channel.
  constexpr int64_t kStep = 2654435761;
  reference::Ints positions(count);
  for (int64_t i = 0; i < count; ++i) positions[i] = i * kStep % tensor.count();
  return reference::take_flat(tensor, positions, {count}).to(DType::F64);
}

}  // namespace plumb::accuracy
