#pragma once

#include <deque>

#include "accuracy/auto/loss_bound.h"
#include "accuracy/auto/timing.h"
#include "quantize/mixer.h"

namespace plumb::accuracy {

/// An engine that a search has built. Its outcome is Slower for as long as it may yet be chosen.
struct Candidate {
  PrecisionTrial report;
  std::optional<Engine> engine;  ///< Dropped once it is ruled out.
  quantization::Mix mix;         ///< Empty if nothing is quantised.
  bool fitted = false;           ///< It is a mix, and not one precision throughout.
  bool is_original = false;      ///< It computes what the losses are measured against.
  Timing timing;

  bool is_open() const { return report.outcome == TrialOutcome::Slower; }
  void rule_out(TrialOutcome why);
};

/// Times and judges a search's candidates. It measures a loss only when that is asked for.
class Trials {
 public:
  Trials(const LossBound& bound, std::span<const Batch> searched, std::span<const Batch> held_out,
         Tensors timed_inputs, const Monitor& monitor)
      : bound_(bound),
        searched_(searched),
        held_out_(held_out),
        timed_inputs_(std::move(timed_inputs)),
        monitor_(monitor) {}

  const Tensors& timed_inputs() const { return timed_inputs_; }
  std::deque<Candidate>& all() { return candidates_; }

  Candidate& add(std::string name, Engine engine);

  /// Whether it meets the bound on the inputs of the search, and has not failed on the others.
  bool meets(Candidate& candidate);
  /// Of those that do; null if none does. A mix has to be clearly faster than a single precision.
  Candidate* fastest();
  /// Times the closest rivals again, in turn, so that a slow spell of the machine favours none.
  void time_again();

  bool validate(Candidate& candidate);
  int failed_validations() const { return failures_; }

 private:
  void time(Candidate& candidate) const;
  Scores scores_of(const Candidate& candidate, std::span<const Batch> batches, bool may_stop) const;

  const LossBound& bound_;
  std::span<const Batch> searched_, held_out_;
  Tensors timed_inputs_;
  const Monitor& monitor_;
  std::deque<Candidate> candidates_;
  int failures_ = 0;
};

}  // namespace plumb::accuracy
