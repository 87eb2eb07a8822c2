#include "accuracy/auto/trials.h"

#include <algorithm>

#include "core/log.h"

namespace plumb::accuracy {
namespace {

/// A smaller ratio of two times may be noise.
constexpr double kLeastGain = 1.02;
constexpr int kTimingRounds = 3, kMostTimingRounds = 10;
/// No further round follows those whose calls, one of each, add up to this.
constexpr double kTimingBudgetMs = 500;
/// No noise in a time explains a ratio over this.
constexpr double kClearlySlower = 1.5;

double ranking_time(const Candidate& candidate) {
  return candidate.report.milliseconds * (candidate.fitted ? kLeastGain : 1);
}

}  // namespace

void Candidate::rule_out(TrialOutcome why) {
  report.outcome = why;
  engine.reset();
}

Candidate& Trials::add(std::string name, Engine engine) {
  Candidate& candidate = candidates_.emplace_back(Candidate{{std::move(name)}, std::move(engine)});
  time(candidate);
  // On a busy machine it takes more rounds until the times stop falling.
  for (int round = 1, steady = 0; round < kMostTimingRounds && steady < 2; ++round) {
    const double before = candidate.report.milliseconds;
    time(candidate);
    steady = candidate.report.milliseconds * kLeastGain < before ? 0 : steady + 1;
    if (round * before > kTimingBudgetMs) break;
  }
  log(monitor_, LogLevel::Verbose, "{}: {:.3g} ms", candidate.report.name,
      candidate.report.milliseconds);
  return candidate;
}

void Trials::time(Candidate& candidate) const {
  candidate.timing.add_round(candidate.engine.value(), timed_inputs_, monitor_);
  candidate.report.milliseconds = candidate.timing.call();
}

Scores Trials::scores_of(const Candidate& candidate, std::span<const Batch> batches,
                         bool may_stop) const {
  const Metric* metric = bound_.metric() ? &*bound_.metric() : nullptr;
  if (!candidate.is_original) {
    return score(candidate.engine.value(), batches, metric, monitor_,
                 [&](const Scores& so_far) { return may_stop && bound_.is_hopeless(so_far); });
  }
  Scores scores(metric);
  for (const Batch& batch : batches) scores.add(batch.expected, batch);
  return scores;
}

bool Trials::meets(Candidate& candidate) {
  if (!candidate.is_open() || candidate.report.loss) return candidate.is_open();
  const Scores scores = scores_of(candidate, searched_, true);
  Loss& loss = candidate.report.loss.emplace(scores.loss(bound_.confidence()));
  log(monitor_, LogLevel::Verbose, "{}: loss {:.3g} on {} samples", candidate.report.name,
      loss.value, loss.sample_count);
  if (candidate.is_original && loss.value == 0) {
    loss.upper_bound = 0;
  } else if (scores.overflowed) {
    // Recovering would cost a second run, which the times leave out.
    candidate.rule_out(TrialOutcome::Overflowed);
  } else if (!bound_.is_met(scores, candidate.fitted)) {
    candidate.rule_out(loss.value > bound_.limit() ? TrialOutcome::Missed : TrialOutcome::TooNear);
  }
  return candidate.is_open();
}

Candidate* Trials::fastest() {
  std::vector<Candidate*> order;
  for (Candidate& candidate : candidates_) order.push_back(&candidate);
  std::ranges::stable_sort(order, {}, [](const Candidate* c) { return ranking_time(*c); });
  const auto found = std::ranges::find_if(order, [&](Candidate* c) { return meets(*c); });
  return found == order.end() ? nullptr : *found;
}

void Trials::time_again() {
  const Candidate* best = fastest();
  std::vector<Candidate*> rivals;
  for (Candidate& candidate : candidates_) {
    if (best && candidate.is_open() &&
        ranking_time(candidate) < kClearlySlower * ranking_time(*best))
      rivals.push_back(&candidate);
  }
  for (int round = 0; round < kTimingRounds && rivals.size() > 1; ++round) {
    report_progress(monitor_, "timing", round, kTimingRounds);
    for (Candidate* rival : rivals) time(*rival);
  }
}

bool Trials::validate(Candidate& candidate) {
  if (held_out_.empty()) return true;
  const Scores scores = scores_of(candidate, held_out_, false);
  Loss& loss = candidate.report.validation.emplace(bound_.held_out_loss(scores, failures_));
  if (candidate.is_original && loss.value == 0) loss.upper_bound = 0;
  if (!scores.overflowed && bound_.is_validated(loss)) return true;
  candidate.rule_out(scores.overflowed ? TrialOutcome::Overflowed : TrialOutcome::FailedValidation);
  ++failures_;
  return false;
}

}  // namespace plumb::accuracy
