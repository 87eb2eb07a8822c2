#include "accuracy/metric/statistics.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

namespace plumb::accuracy {
namespace {

double chance_of_at_most(int64_t events, int64_t count, double p) {
  double log_term = static_cast<double>(count) * std::log1p(-p), sum = std::exp(log_term);
  for (int64_t k = 1; k <= events; ++k) {
    log_term += std::log(static_cast<double>(count - k + 1) / static_cast<double>(k) * p / (1 - p));
    sum += std::exp(log_term);
  }
  return sum;
}

/// With t = sqrt(freedom) * tan(angle), Student's density is proportional to
/// cos(angle)^(freedom-1).
double student_quantile(double probability, double freedom) {
  constexpr int kSteps = 2000;
  // Past this angle, which stands for t = 40 or more, a large sample's density is 0.
  const double step = std::min(std::numbers::pi / 2, 40 / std::sqrt(freedom)) / kSteps;
  std::vector<double> mass(kSteps);
  for (int k = 0; k < kSteps; ++k) mass[k] = std::pow(std::cos((k + 0.5) * step), freedom - 1);
  std::partial_sum(mass.begin(), mass.end(), mass.begin());
  const double wanted = (2 * probability - 1) * mass.back();
  const auto k = std::ranges::lower_bound(mass, wanted) - mass.begin();
  const double below = k == 0 ? 0 : mass[k - 1], part = (wanted - below) / (mass[k] - below);
  return std::sqrt(freedom) * std::tan((static_cast<double>(k) + part) * step);
}

}  // namespace

Moments::Moments(std::span<const double> values) : count(static_cast<double>(values.size())) {
  if (values.empty()) return;
  mean = std::reduce(values.begin(), values.end()) / count;
  if (values.size() < 2 || !std::isfinite(mean)) return;
  double squares = 0, cubes = 0;
  for (const double value : values) {
    squares += std::pow(value - mean, 2);
    cubes += std::pow(value - mean, 3);
  }
  standard_error = std::sqrt(squares / (count - 1) / count);
  if (const double cubed = std::pow(squares / count, 1.5); cubed > 0)
    skewness = cubes / count / cubed;
}

double upper_bound_of_share(int64_t events, int64_t count, double confidence) {
  if (events >= count) return 1;
  double low = static_cast<double>(events) / static_cast<double>(count), high = 1;
  for (int halving = 0; halving < 40; ++halving) {
    const double middle = (low + high) / 2;
    (chance_of_at_most(events, count, middle) > 1 - confidence ? low : high) = middle;
  }
  return high;
}

double upper_bound_of_mean(std::span<const double> values, double confidence) {
  if (values.size() < 2) return HUGE_VAL;
  const Moments sample(values);
  const double t = student_quantile(confidence, sample.count - 1);
  // The first term of the Cornish-Fisher expansion of the t statistic, doubled: a sample whose mean
  // is too low lacks the rare large values, and so shows too little skew as well.
  const double lean =
      std::max(sample.skewness, 0.0) * (2 * t * t + 1) / (3 * std::sqrt(sample.count));
  return sample.mean + (t + lean) * sample.standard_error;
}

}  // namespace plumb::accuracy
