#pragma once

#include <cstdint>
#include <span>

/// What a sample says of the mean of what it was drawn from.
namespace plumb::accuracy {

struct Moments {
  explicit Moments(std::span<const double> values);

  double count = 0;
  double mean = 0;
  double standard_error = 0;  ///< Of the mean. 0 for fewer than two values.
  double skewness = 0;
};

/// The exact (Clopper-Pearson) upper bound of a probability, from `events` in `count` tries.
double upper_bound_of_share(int64_t events, int64_t count, double confidence);

/// Student's upper bound of the mean, raised for a sample that leans to the right, as losses do.
/// Infinite for fewer than two values.
double upper_bound_of_mean(std::span<const double> values, double confidence);

}  // namespace plumb::accuracy
