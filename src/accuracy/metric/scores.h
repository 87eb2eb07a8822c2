#pragma once

#include <cmath>
#include <functional>
#include <span>

#include "accuracy/metric/data_set.h"

namespace plumb::accuracy {

inline constexpr double kUsualConfidence = 0.95;

/// How an engine's outputs compare with the original's, batch after batch.
class Scores {
 public:
  /// `metric` must be completed, and outlive this. If it is null, each batch counts as one sample,
  /// whose loss is the largest error of its outputs.
  explicit Scores(const Metric* metric) : metric_(metric) {}

  void add(const Tensors& got, const Batch& batch);

  Loss loss(double confidence) const;
  const std::vector<double>& losses() const { return losses_; }
  /// Values of about the same mean that vary less. For top1 they count the changes of class under
  /// twice the error, of either sign, which are four times as many.
  const std::vector<double>& steady_losses() const { return steady_.empty() ? losses_ : steady_; }
  /// The position, among those added, of the batch with the largest loss.
  size_t worst_batch() const { return worst_batch_; }

  bool overflowed = false;

 private:
  std::vector<double> losses_of(const Tensors& got, const Batch& batch);
  std::vector<double> top1_losses(const Tensor& got, const Tensor& expected, const Tensor& labels);
  double upper_bound(double confidence) const;

  const Metric* metric_;
  std::vector<double> losses_, steady_;
  std::vector<double> originally_wrong_;  ///< With labels.
  size_t batches_ = 0, worst_batch_ = 0;
  /// A batch's mean loss, and its L2 error, which breaks ties.
  std::pair<double, double> worst_{-HUGE_VAL, 0};
};

/// The sum, over the outputs that `expected` has, of the squares of their relative L2 errors.
double squared_error(const Tensors& got, const Tensors& expected);

/// Runs the engine on each batch, or until `is_settled`.
Scores score(const Engine& engine, std::span<const Batch> batches, const Metric* metric,
             const Monitor& monitor, const std::function<bool(const Scores&)>& is_settled = {});

}  // namespace plumb::accuracy
