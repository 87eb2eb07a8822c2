// The part of PlannedExecutor that acts on an overflow of fp16.
//
// Every call starts on the engine's own program, and each cure follows from the steps that
// overflowed on the one before. So the bits of a result depend on the input alone, and not on what
// earlier calls have met.

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "runtime/context/overflow_report.h"
#include "runtime/context/planned_executor.h"

namespace plumb::runtime {

WatchedSteps Attempt::to_cure() const {
  WatchedSteps steps = overflowed;
  std::erase_if(steps, [](const WatchedStep* watched) { return watched->curable.empty(); });
  // How far a failing run gets depends on when the host notices, but it gets past the first.
  if (error && steps.size() > 1) steps.resize(1);
  return steps;
}

Attempt PlannedExecutor::attempt(const Globs& cure) {
  const OverflowPolicy policy = setup_.overflow;
  const bool is_last = cure == Globs{"*"};
  Attempt result;
  try {
    run_guessing(cure, {.stops_at_overflow = policy == OverflowPolicy::Error ||
                                             (policy == OverflowPolicy::Recover && !is_last)});
    setup_.resources.synchronize();
  } catch (const InputError&) {
    // An infinity can turn into an index out of range or an impossible size.
    result.error = std::current_exception();
    setup_.resources.queue().synchronize();
  } catch (const Cancelled&) {
    // What the abandoned run has met must not be blamed on the next.
    setup_.resources.queue().synchronize();
    for (VariantState& state : variants_) state.execution.overflows().take();
    throw;
  }
  has_queued_ = false;
  if (variants_.empty()) return result;
  Execution& latest = variants_.front().execution;
  result.variant = latest.shared_variant();
  result.overflowed = latest.overflows().take();
  // The others' flags are of runs that were given up for a wrong guess.
  for (VariantState& state : variants_) state.execution.overflows().take();
  if (policy == OverflowPolicy::Off) result.overflowed.clear();
  return result;
}

const Globs& PlannedExecutor::next_cure(const Attempt& failed, int round) {
  const WatchedSteps steps = failed.to_cure();
  auto& known = variants_.front().cures;
  if (const auto found = known.find({steps, round}); found != known.end()) return found->second;
  const Variant& variant = *failed.variant;
  return known[{steps, round}] =
             widen(*setup_.engine.model().source(), variant, steps, variant.cure, round);
}

void PlannedExecutor::execute() {
  // The flags of earlier calls must not be taken for this one's.
  has_queued_ ? synchronize() : report_queued_overflows();
  setup_.inputs.release_copies();
  const Attempt first = attempt({});
  if (first.overflowed.empty()) {
    if (first.error) std::rethrow_exception(first.error);
    return;
  }
  ++counts_.detected;

  Attempt last = first;
  Globs cure;
  const bool recovers = setup_.overflow == OverflowPolicy::Recover;
  for (int round = 0; recovers && cure != Globs{"*"} && !last.to_cure().empty(); ++round) {
    cure = next_cure(last, round);
    try {
      last = attempt(cure);
    } catch (const DeviceError& error) {
      // A cure has weights of its own, for which there may be no room.
      report_overflow(setup_.engine, setup_.overflow, CallKind::Waited, *first.variant,
                      first.overflowed);
      fail<DeviceError>("cannot recover from an overflow of fp16: {}", error.what());
    }
  }
  if (!cure.empty() && !last.error) {
    ++counts_.recovered;
    report_recovery(setup_.engine, *first.variant, *first.to_cure().front(), cure);
  }
  if (!last.overflowed.empty()) {
    report_overflow(setup_.engine, setup_.overflow,
                    cure.empty() ? CallKind::Waited : CallKind::Widened, *last.variant,
                    last.overflowed);
  }
  if (last.error) std::rethrow_exception(last.error);
}

void PlannedExecutor::synchronize() {
  has_queued_ = false;
  try {
    setup_.resources.synchronize();
  } catch (const InputError&) {
    report_queued_overflows();
    throw;
  }
  report_queued_overflows();
}

void PlannedExecutor::report_queued_overflows() {
  for (VariantState& state : variants_) {
    const WatchedSteps overflowed = state.execution.overflows().take();
    if (overflowed.empty() || setup_.overflow == OverflowPolicy::Off) continue;
    ++counts_.detected;
    if (setup_.overflow == OverflowPolicy::Error) setup_.state.abandon_queued();
    report_overflow(setup_.engine, setup_.overflow, CallKind::Queued, state.execution.variant(),
                    overflowed);
  }
}

}  // namespace plumb::runtime
