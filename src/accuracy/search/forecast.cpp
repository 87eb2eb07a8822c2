#include "accuracy/search/forecast.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace plumb::accuracy {
namespace {

/// Two inputs say so little that the statistics alone would send everything to fp32.
constexpr double kWidestSpread = 4;

bool are_ordinary(std::span<const double> errors) {
  return !errors.empty() && std::ranges::all_of(errors, [](double e) { return e > 0 && e < 1; });
}

/// An input that is much easier than the rest says nothing of harder ones, so it is left out.
std::vector<double> logarithms(std::span<const double> errors) {
  constexpr double kEasiest = 1.0 / 3;
  std::vector<double> logs(errors.begin(), errors.end());
  std::ranges::sort(logs);
  const double least = kEasiest * logs[logs.size() / 2];
  logs.erase(logs.begin(), std::ranges::lower_bound(logs, least));
  for (double& value : logs) value = std::log(value);
  return logs;
}

double mean_of(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

}  // namespace

double Errors::largest() const { return each.empty() ? 0 : each[worst()]; }

size_t Errors::worst() const { return std::ranges::max_element(each) - each.begin(); }

// The one-sided prediction bound of a log-normal sample.
Forecast::Forecast(std::span<const double> errors) {
  if (!are_ordinary(errors)) return;
  const std::vector<double> logs = logarithms(errors);
  if (logs.size() < 2) return;
  const double mean = mean_of(logs), freedom = static_cast<double>(logs.size() - 1);
  double squares = 0;
  for (const double value : logs) squares += std::pow(value - mean, 2);
  // Within 6% of Student's t at 95% times sqrt(1 + 1/n), from three inputs on.
  const double deviations = 1.645 + 3.4 / freedom;
  spread_ = std::min(std::exp(deviations * std::sqrt(squares / freedom)), kWidestSpread);
}

void Forecast::learn(const Errors& trial) {
  if (!std::isfinite(trial.largest()) || !(trial.l2 > 0)) return;
  const double peakedness = trial.largest() / trial.l2;
  peakedness_.insert(std::ranges::upper_bound(peakedness_, peakedness), peakedness);
}

double Forecast::without_luck(const Errors& trial) const {
  const double seen = trial.largest();
  if (peakedness_.empty() || !std::isfinite(seen)) return seen;
  return std::clamp(trial.l2 * peakedness_[peakedness_.size() / 2], seen, 1.5 * seen);
}

double Forecast::on_others(const Errors& trial) const {
  return are_ordinary(trial.each) ? spread_ * std::exp(mean_of(logarithms(trial.each)))
                                  : trial.largest();
}

}  // namespace plumb::accuracy
