#include "accuracy/forecast.h"

#include <algorithm>
#include <cmath>

namespace plumb::accuracy {
namespace {

/// Two inputs say so little that the statistics alone would send everything to fp32.
constexpr double kWidestSpread = 4;

bool are_ordinary(std::span<const double> errors) {
  return !errors.empty() && std::ranges::all_of(errors, [](double e) { return e > 0 && e < 1; });
}

double mean_log(std::span<const double> errors) {
  double sum = 0;
  for (const double error : errors) sum += std::log(error);
  return sum / static_cast<double>(errors.size());
}

}  // namespace

double Errors::largest() const { return each.empty() ? 0 : each[worst()]; }

size_t Errors::worst() const { return std::ranges::max_element(each) - each.begin(); }

// The one-sided prediction bound of a log-normal sample.
Forecast::Forecast(std::span<const double> errors) {
  if (errors.size() < 2 || !are_ordinary(errors)) return;
  const double mean = mean_log(errors), freedom = static_cast<double>(errors.size() - 1);
  double squares = 0;
  for (const double error : errors) squares += std::pow(std::log(error) - mean, 2);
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
  return are_ordinary(trial.each) ? spread_ * std::exp(mean_log(trial.each)) : trial.largest();
}

}  // namespace plumb::accuracy
