#pragma once

#include <span>
#include <vector>

namespace plumb::accuracy {

/// What one engine did on some sets of inputs.
struct Errors {
  std::vector<double> each;
  double l2 = 0;  ///< The largest.

  double largest() const;
  size_t worst() const;
};

/// What a search's few inputs say of the error on others.
class Forecast {
 public:
  /// From the first engine's errors on all the inputs, which show how much those differ.
  explicit Forecast(std::span<const double> errors = {});

  void learn(const Errors& trial);

  /// Of many trials, some have a small largest error by luck, which other inputs will not share.
  /// The L2 error is steadier, so this is at least the largest error that it implies.
  double without_luck(const Errors& trial) const;
  /// What 19 of 20 further inputs should stay under.
  double on_others(const Errors& trial) const;

 private:
  double spread_ = 1;
  std::vector<double> peakedness_;  ///< Each trial's largest error over its L2 error, sorted.
};

}  // namespace plumb::accuracy
