#include "accuracy/metric/scores.h"

#include <algorithm>

#include "accuracy/metric/sample_losses.h"
#include "accuracy/metric/statistics.h"
#include "accuracy/search/forecast.h"
#include "accuracy/verdict/compare.h"
#include "core/fail.h"
#include "core/log.h"

namespace plumb::accuracy {
namespace {

constexpr double kMagnification = 2;

const Tensor& output_named(const Tensors& outputs, const std::string& name) {
  const auto found = outputs.find(name);
  if (found == outputs.end()) fail<UsageError>("only the original has an output '{}'", name);
  return found->second;
}

/// Integers have to be equal.
double largest_error(const Tensors& got, const Tensors& expected) {
  double largest = 0;
  for (const auto& [name, exact] : expected) {
    const double error = compare(output_named(got, name), exact).error;
    largest = std::max(largest, error > 0 && !is_float(exact.dtype()) ? HUGE_VAL : error);
  }
  return largest;
}

}  // namespace

std::vector<double> Scores::top1_losses(const Tensor& got, const Tensor& expected,
                                        const Tensor& labels) {
  const std::vector<int64_t> original = chosen_classes(expected);
  const std::span<const int64_t> wanted = labels.defined() ? labels.values<int64_t>() : original;
  const std::vector<double> before = shares_wrong(expected, wanted);
  if (labels.defined())
    originally_wrong_.insert(originally_wrong_.end(), before.begin(), before.end());
  const auto losses_with = [&](const Tensor& output) {
    std::vector<double> losses = shares_wrong(output, wanted);
    std::ranges::transform(losses, before, losses.begin(), std::minus());
    return losses;
  };
  if (is_float(expected.dtype())) {
    std::ranges::transform(
        losses_with(with_error_scaled(got, expected, kMagnification)),
        losses_with(with_error_scaled(got, expected, -kMagnification)), std::back_inserter(steady_),
        [](double up, double down) { return (up + down) / (2 * kMagnification); });
  }
  return losses_with(got);
}

std::vector<double> Scores::losses_of(const Tensors& got, const Batch& batch) {
  if (!metric_) return {largest_error(got, batch.expected)};
  if (metric_->function) return metric_->function(got, batch.expected, batch.labels);
  const Tensor &x = output_named(got, metric_->output), &y = batch.expected.at(metric_->output);
  if (x.shape() != y.shape()) {
    fail<UsageError>("output '{}' is {} where the original's is {}, which {} cannot judge",
                     metric_->output, to_string(x.shape()), to_string(y.shape()),
                     to_string(metric_->kind));
  }
  if (metric_->kind == MetricKind::Top1) return top1_losses(x, y, batch.labels);
  return metric_->kind == MetricKind::Cosine ? cosine_losses(x, y) : kl_losses(x, y);
}

void Scores::add(const Tensors& got, const Batch& batch) {
  std::vector<double> losses = losses_of(got, batch);
  for (double& loss : losses) loss = std::isfinite(loss) ? loss : HUGE_VAL;
  losses_.insert(losses_.end(), losses.begin(), losses.end());
  const std::pair badness(Moments(losses).mean, squared_error(got, batch.expected));
  if (badness > worst_) {
    worst_ = badness;
    worst_batch_ = batches_;
  }
  ++batches_;
}

double Scores::upper_bound(double confidence) const {
  const int64_t count = std::ssize(losses_), ones = std::ranges::count(losses_, 1.0);
  const bool counts_events = metric_->kind == MetricKind::Top1 || metric_->function;
  if (counts_events && ones + std::ranges::count(losses_, 0.0) == count)
    return upper_bound_of_share(ones, count, confidence);
  const double bound = upper_bound_of_mean(losses_, confidence);
  if (originally_wrong_.empty()) return bound;
  // The few samples that change may all have changed for the better, by luck.
  return std::max(bound, Moments(losses_).mean + upper_bound_of_share(0, count, confidence));
}

Loss Scores::loss(double confidence) const {
  const int64_t count = std::ssize(losses_);
  if (count == 0) fail<UsageError>("the metric found no sample to judge");
  if (!metric_) {
    const Errors errors{losses_};
    return {errors.largest(), count,
            std::max(errors.largest(), Forecast(losses_).on_others(errors)), kUsualConfidence};
  }
  Loss loss{Moments(losses_).mean, count, upper_bound(confidence), confidence};
  if (originally_wrong_.empty()) return loss;
  loss.original_accuracy = 1 - Moments(originally_wrong_).mean;
  loss.accuracy = *loss.original_accuracy - loss.value;
  return loss;
}

double squared_error(const Tensors& got, const Tensors& expected) {
  // An output that is ruined must not drown the others in a sum.
  constexpr double kRuined = 10;
  double sum = 0;
  for (const auto& [name, exact] : expected)
    sum += std::pow(std::min(compare(output_named(got, name), exact).l2_error, kRuined), 2);
  return sum;
}

Scores score(const Engine& engine, std::span<const Batch> batches, const Metric* metric,
             const Monitor& monitor, const std::function<bool(const Scores&)>& is_settled) {
  Scores scores(metric);
  Context context = engine.create_context();
  int64_t done = 0;
  for (const Batch& batch : batches) {
    report_progress(monitor, "measuring the loss", done++, std::ssize(batches));
    scores.add(run_repeatably(context, batch.inputs), batch);
    scores.overflowed = context.overflow_counts().detected > 0;
    if (is_settled && is_settled(scores)) break;
  }
  return scores;
}

}  // namespace plumb::accuracy
