#pragma once

#include "accuracy/metric/scores.h"
#include "plumb/precision_search.h"

namespace plumb::accuracy {

/// Decides which losses a precision search accepts.
class LossBound {
 public:
  /// Throws UsageError unless the options have just one bound.
  static void check(const PrecisionSearchOptions& options);
  LossBound(const PrecisionSearchOptions& options, const Engine& original);

  const std::optional<Metric>& metric() const { return metric_; }
  double limit() const { return limit_; }
  double confidence() const;
  /// As PrecisionSearch::metric.
  std::string name() const;

  /// Throws UsageError if even no loss on these would not give the confidence that is asked for.
  void require_enough(std::span<const Batch> held_out) const;

  /// Whether further samples could hardly make up for these.
  bool is_hopeless(const Scores& scores) const;
  /// On the inputs of the search. A mix that was `fitted` to them must leave a margin, since the
  /// search prefers whichever is lucky there.
  bool is_met(const Scores& scores, bool fitted) const;

  /// The loss on held-out inputs, after `failures` other engines have failed on them. Each try
  /// spends a part of the risk, so that the confidence holds for whichever engine passes.
  Loss held_out_loss(const Scores& scores, int failures) const;
  bool is_validated(const Loss& held_out) const;

 private:
  double confidence_after(int failures) const;

  std::optional<Metric> metric_;
  double limit_;
};

}  // namespace plumb::accuracy
