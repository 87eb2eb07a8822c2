#include "accuracy/verdict/verdict.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "accuracy/verdict/compare.h"
#include "accuracy/verdict/floor.h"

namespace plumb::accuracy {
namespace {

std::string value_text(double value) {
  return std::isnan(value) ? "NaN" : fmt::format("{:.6g}", value);
}

int64_t count_outside(const Tensor& got, const Tensor& exact, double atol, double rtol) {
  const Tensor a = got.to(DType::F64), b = exact.to(DType::F64);
  const auto x = a.values<double>(), y = b.values<double>();
  int64_t count = 0;
  for (size_t i = 0; i < x.size(); ++i)
    count += std::abs(x[i] - y[i]) > atol + rtol * std::abs(y[i]);
  return count;
}

/// Whether even a result of no use would pass.
bool says_nothing(const Comparison& c) {
  const int64_t count = element_count(c.exact_shape);
  if (count > 0 && c.exact_nan_count + c.exact_inf_count == count) return c.exact_nan_count > 0;
  return c.unequal_count > 0 && c.exact_max > 0 && kMargin * std::min(c.floor, c.l2_floor) >= 1;
}

std::pair<bool, std::string> decide(const Comparison& c, const Tensor& got, const Tensor& exact,
                                    const Limits& limits, const Floor& floor) {
  if (c.shape != c.exact_shape) {
    return {false, fmt::format("its shape is {} but should be {}", to_string(c.shape),
                               to_string(c.exact_shape))};
  }
  if (c.unequal_count == 0) {
    return {true, says_nothing(c) ? "inconclusive: no exact value is finite" : "exact"};
  }
  if (!std::isfinite(c.worst_got) || !std::isfinite(c.worst_exact)) {
    return {false, fmt::format("it holds {} where the exact value is {}", value_text(c.worst_got),
                               value_text(c.worst_exact))};
  }
  if (limits.atol || limits.rtol) {
    const double atol = limits.atol.value_or(0), rtol = limits.rtol.value_or(0);
    if (const int64_t count = count_outside(got, exact, atol, rtol); count > 0) {
      return {false, fmt::format("{} of {} values are outside atol {:g} and rtol {:g}", count,
                                 got.count(), atol, rtol)};
    }
    if (!limits.tolerance) return {true, fmt::format("within atol {:g} and rtol {:g}", atol, rtol)};
  }
  if (limits.tolerance) {
    const bool within = c.error <= *limits.tolerance;
    return {within, fmt::format("its error, {:.2e}, is {} the tolerance of {:g}", c.error,
                                within ? "within" : "over", *limits.tolerance)};
  }
  if (!is_float(exact.dtype()))
    return {false, fmt::format("{} of {} values differ", c.unequal_count, got.count())};
  const double times = c.exact_max > 0 ? floor_ratio(c) : ratio(c.max_absolute, floor.largest);
  if (times <= kMargin && says_nothing(c))
    return {true, fmt::format("inconclusive: rounding alone explains an error of {:.2g}", c.floor)};
  if (times <= kMargin) return {true, fmt::format("{:.2g} times the rounding floor", times)};
  return {false,
          fmt::format("its error, {:.2e}, is {:.3g} times the rounding floor", c.error, times)};
}

}  // namespace

Comparison assess(const Tensor& got, const Tensor& exact, const Limits& limits,
                  const Floor& floor) {
  Comparison c = compare(got, exact);
  c.floor = ratio(floor.largest, c.exact_max);
  c.l2_floor = ratio(floor.rms, c.exact_rms);
  std::tie(c.passed, c.verdict) = decide(c, got, exact, limits, floor);
  return c;
}

double floor_ratio(const Comparison& c) {
  // The exact values are all 0, and rounding alone moves them.
  if (std::isinf(c.floor) && c.nan_count + c.inf_count == 0) return 1;
  return std::max(ratio(c.error, c.floor), ratio(c.l2_error, c.l2_floor));
}

bool Verdict::passed() const { return failure().empty(); }

double Verdict::error() const {
  double worst = 0;
  for (const auto& [name, c] : tensors)
    worst = std::max(worst, is_float(c.dtype) || !c.passed ? c.error : 0);
  return worst;
}

double Verdict::l2_error() const {
  double worst = 0;
  for (const auto& [name, c] : tensors)
    worst = std::max(worst, is_float(c.dtype) || !c.passed ? c.l2_error : 0);
  return worst;
}

std::string Verdict::failure() const {
  for (const auto& [name, c] : tensors) {
    if (!c.passed) return fmt::format("'{}': {}", name, c.verdict);
  }
  return {};
}

bool is_worse(const Comparison& a, const Comparison& b) {
  return std::pair(!a.passed, a.error) > std::pair(!b.passed, b.error);
}

}  // namespace plumb::accuracy
