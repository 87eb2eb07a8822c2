#include "accuracy/auto/loss_bound.h"

#include <algorithm>

#include "accuracy/metric/sample_losses.h"
#include "accuracy/metric/statistics.h"
#include "core/fail.h"

namespace plumb::accuracy {
namespace {

/// Of the risk that is left, each validation spends this share.
constexpr double kRiskSpent = 0.8;
/// The margins of a fitted mix: in standard errors of a mean, or as shares of a tolerance.
constexpr double kMarginOfMean = 1;
constexpr double kShareOfTolerance = 0.8;
/// Inputs that the search has not seen may miss a tolerance by this much.
constexpr double kUnseenLeeway = 1.5;

}  // namespace

void LossBound::check(const PrecisionSearchOptions& options) {
  const bool has_loss = options.metric && options.metric->max_loss;
  if (options.tolerance ? options.metric.has_value() : !has_loss) {
    fail<UsageError>(
        "the precision auto needs one bound: --tolerance T, or --metric NAME with --max-loss L");
  }
  if (options.tolerance && !(*options.tolerance >= 0))
    fail<UsageError>("the tolerance is {}, but must not be negative", *options.tolerance);
  if (options.metric && options.inputs.empty())
    fail<UsageError>("a metric needs real samples to judge by; give a few hundred with --inputs");
  if (options.block_size < 2)
    fail<UsageError>("the block size is {}, but must be 2 or more", options.block_size);
}

LossBound::LossBound(const PrecisionSearchOptions& options, const Engine& original)
    : metric_(options.metric ? std::optional(completed(*options.metric, original)) : std::nullopt),
      limit_(metric_ ? metric_->max_loss.value_or(0) : options.tolerance.value_or(0)) {}

double LossBound::confidence() const {
  return metric_ ? metric_->confidence.value_or(kUsualConfidence) : kUsualConfidence;
}

double LossBound::confidence_after(int failures) const {
  return 1 - (1 - confidence()) * kRiskSpent * std::pow(1 - kRiskSpent, failures);
}

std::string LossBound::name() const {
  return std::string(metric_ ? to_string(metric_->kind) : "error");
}

void LossBound::require_enough(std::span<const Batch> held_out) const {
  if (!metric_ || !metric_->confidence) return;
  int64_t count = 0;
  for (const Batch& batch : held_out) count += samples_in(batch.expected.at(metric_->output));
  const double needed = metric_->kind == MetricKind::Top1 && limit_ > 0
                            ? std::ceil(std::log1p(-confidence_after(0)) / std::log1p(-limit_))
                            : 2;
  if (static_cast<double>(count) >= needed) return;
  fail<UsageError>(
      "showing a loss under {:g} with {:g}% confidence takes at least {} held-out samples, and "
      "there are {}, half of those given; give more, or ask for less",
      limit_, 100 * confidence(), needed, count);
}

bool LossBound::is_hopeless(const Scores& scores) const {
  constexpr size_t kFewest = 16, kMost = 1000;
  const std::vector<double>& losses = scores.losses();
  if (scores.overflowed) return true;
  if (!metric_) return losses.back() > limit_;
  if (losses.size() < kFewest || losses.size() > kMost) return false;
  const Moments seen(losses);
  return seen.mean - 3 * seen.standard_error > limit_;
}

bool LossBound::is_met(const Scores& scores, bool fitted) const {
  const Loss loss = scores.loss(confidence_after(0));
  if (!metric_) {
    return loss.value <= (fitted ? kShareOfTolerance : 1) * limit_ &&
           (!fitted || loss.upper_bound <= kUnseenLeeway * limit_);
  }
  const Moments steady(scores.steady_losses());
  return is_validated(loss) &&
         steady.mean + (fitted ? kMarginOfMean : -kMarginOfMean) * steady.standard_error <= limit_;
}

Loss LossBound::held_out_loss(const Scores& scores, int failures) const {
  Loss loss = scores.loss(confidence_after(failures));
  loss.confidence = confidence();
  return loss;
}

bool LossBound::is_validated(const Loss& held_out) const {
  const bool must_show = metric_ && metric_->confidence;
  return held_out.value <= limit_ && (!must_show || held_out.upper_bound <= limit_);
}

}  // namespace plumb::accuracy
