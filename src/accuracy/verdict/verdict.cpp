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

std::pair<bool, std::string> decide(const Comparison& c, const Tensor& got, const Tensor& exact,
                                    const Limits& limits) {
  if (c.shape != c.exact_shape) {
    return {false, fmt::format("its shape is {} but should be {}", to_string(c.shape),
                               to_string(c.exact_shape))};
  }
  if (c.unequal_count == 0) return {true, "exact"};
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
  const double times = floor_ratio(c);
  if (cancels_to_zero(c) && times <= kMargin)
    return {true, fmt::format("exactly zero, and off by {:.2g} times the rounding floor", times)};
  if (limits.tolerance) {
    const bool within = c.error <= *limits.tolerance;
    return {within, fmt::format("its error, {:.2e}, is {} the tolerance of {:g}", c.error,
                                within ? "within" : "over", *limits.tolerance)};
  }
  if (!is_float(exact.dtype()))
    return {false, fmt::format("{} of {} values differ", c.unequal_count, got.count())};
  if (times <= kMargin) return {true, fmt::format("{:.2g} times the rounding floor", times)};
  return {false,
          fmt::format("its error, {:.2e}, is {:.3g} times the rounding floor", c.error, times)};
}

/// Whether the tensor's relative error is a figure to go by.
bool has_error(const Comparison& c) {
  return !c.passed || (is_float(c.dtype) && !cancels_to_zero(c));
}

int severity(CheckVerdict verdict) {
  return verdict == CheckVerdict::Failed ? 2 : verdict == CheckVerdict::Inconclusive ? 1 : 0;
}

}  // namespace

Comparison assess(const Tensor& got, const Tensor& exact, const Limits& limits,
                  const Floor& floor) {
  Comparison c = compare(got, exact);
  c.absolute_floor = floor.largest;
  c.floor = ratio(floor.largest, c.exact_max);
  c.l2_floor = ratio(floor.rms, c.exact_rms);
  std::tie(c.passed, c.verdict) = decide(c, got, exact, limits);
  return c;
}

double floor_ratio(const Comparison& c) {
  const bool is_comparable =
      c.shape == c.exact_shape && std::isfinite(c.worst_got) && std::isfinite(c.worst_exact);
  if (!is_comparable && c.error != 0) return HUGE_VAL;
  if (c.exact_max == 0 || cancels_to_zero(c)) return ratio(c.max_absolute, c.absolute_floor);
  return std::max(ratio(c.error, c.floor), ratio(c.l2_error, c.l2_floor));
}

bool cancels_to_zero(const Comparison& c) {
  // float64 has 29 bits more than fp32, so its own rounding is far below this.
  constexpr double kFloorBesideZero = 1 << 20;
  return c.floor >= kFloorBesideZero;
}

std::string describe(const FailedPart& part) {
  return fmt::format("in {}{} the error is {:.2e}, where that part's own floor is {:.1e}",
                     part.name,
                     part.count > 1 ? fmt::format(" (the worst of {} such parts)", part.count) : "",
                     part.error, part.floor);
}

std::optional<Doubt> doubt_about(const Comparison& c, const Limits& limits, double unit) {
  const int64_t count = element_count(c.exact_shape);
  if (c.exact_nan_count > 0 && c.exact_nan_count + c.exact_inf_count == count) {
    return Doubt{
        InconclusiveCause::HighFloor,
        "no exact value is finite, so nothing was compared; give other inputs with --inputs", true};
  }
  if (any_set(limits) || c.unequal_count == 0 || cancels_to_zero(c)) return std::nullopt;
  if (c.error > kRuinousError) {
    return Doubt{
        InconclusiveCause::LargeError,
        fmt::format("its error, {:.2g}, is over a tenth, though the precision explains it; "
                    "'plumb explain' finds what to widen, or --tolerance accepts it",
                    c.error)};
  }
  // A result that is within a few roundings of the exact one needs no floor to vouch for it.
  const bool is_plainly_right = c.error <= 2 * kMargin * unit;
  if (is_plainly_right || kMargin * std::min(c.floor, c.l2_floor) < 1) return std::nullopt;
  return Doubt{
      InconclusiveCause::HighFloor,
      fmt::format("any result would meet its rounding floor of {:.2g}; its error is {:.2e}, "
                  "so give a --tolerance to hold that to, or other inputs",
                  c.floor, c.error),
      true};
}

bool Verdict::passed() const { return failure().empty(); }

double Verdict::error() const {
  double worst = 0;
  for (const auto& [name, c] : tensors) worst = std::max(worst, has_error(c) ? c.error : 0);
  return worst;
}

double Verdict::l2_error() const {
  double worst = 0;
  for (const auto& [name, c] : tensors) worst = std::max(worst, has_error(c) ? c.l2_error : 0);
  return worst;
}

std::string Verdict::failure() const {
  for (const auto& [name, c] : tensors) {
    if (!c.passed) return fmt::format("'{}': {}", name, c.verdict);
  }
  return {};
}

std::string Verdict::fault() const {
  if (!passed()) return failure();
  for (const auto& [name, doubt] : doubts) {
    if (doubt.cause == InconclusiveCause::LargeError)
      return fmt::format("'{}': {}", name, doubt.reason);
  }
  return {};
}

std::map<std::string, Comparison> Verdict::reported(Inputs inputs) const {
  std::map<std::string, Comparison> result = tensors;
  for (const auto& [name, doubt] : doubts) {
    if (doubt.cause == InconclusiveCause::EmptyOutput && inputs == Inputs::Given) continue;
    Comparison& c = result.at(name);
    c.passed = false;
    c.inconclusive = doubt.cause;
    c.verdict = doubt.reason;
  }
  return result;
}

CheckVerdict verdict_of(const Comparison& reported) {
  if (reported.passed) return CheckVerdict::Passed;
  return reported.inconclusive ? CheckVerdict::Inconclusive : CheckVerdict::Failed;
}

CheckVerdict verdict_of(const std::map<std::string, Comparison>& reported) {
  CheckVerdict worst = CheckVerdict::Passed;
  for (const auto& [name, c] : reported) worst = worse_of(worst, verdict_of(c));
  return worst;
}

CheckVerdict worse_of(CheckVerdict a, CheckVerdict b) { return severity(a) >= severity(b) ? a : b; }

bool is_worse(const Comparison& a, const Comparison& b) {
  return std::pair(severity(verdict_of(a)), a.error) > std::pair(severity(verdict_of(b)), b.error);
}

}  // namespace plumb::accuracy
