#include "accuracy/sampling/sampler.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <tuple>

#include "core/fail.h"
#include "core/log.h"
#include "core/team.h"
#include "model/random.h"
#include "plumb/cancel.h"
#include "runtime/context/context_state.h"

namespace plumb::accuracy {
namespace {

/// Low, but not the lowest: on a busy machine such a thread hardly runs, and stop() waits for it.
constexpr int kNiceness = 10;
constexpr double kLongestPauseSeconds = 1e9;

/// A check may run the engine itself, and those calls are no requests.
thread_local bool is_checking = false;

SamplingOptions validated(SamplingOptions options) {
  if (!(options.rate >= 0 && options.rate <= 1))
    fail<UsageError>("the share of calls to check is {}, but must be from 0 to 1", options.rate);
  if (!(options.budget > 0 && options.budget <= 1)) {
    fail<UsageError>("the share of time for checks is {}, but must be over 0 and at most 1",
                     options.budget);
  }
  if (options.max_saved < 0)
    fail<UsageError>("the number of calls to save is {}, but must be 0 or more", options.max_saved);
  if (std::string& folder = options.save_failures; !folder.empty()) {
    folder = std::filesystem::absolute(folder);
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error) fail<FileError>("cannot make the folder '{}': {}", folder, error.message());
  }
  return options;
}

/// Runs `action` when the scope ends, by an exception too.
template <class Action>
struct AtExit {
  Action action;
  ~AtExit() { action(); }
};
template <class Action>
AtExit(Action) -> AtExit<Action>;

}  // namespace

Sampler::Sampler(const Engine& engine, SamplingOptions options)
    : engine_(engine), options_(validated(std::move(options))), judge_(engine, options_) {}

// ---- On the request's thread

void Sampler::execute(runtime::ContextState& context) {
  if (is_checking) return context.execute_unobserved();
  if (!choose_call()) return execute_counting(context);
  try {
    // Before the call, which may write its outputs or its state over them.
    RecordedCall call{context.copy_inputs()};
    execute_counting(context);
    call.outputs = context.fetch_outputs();
    start_check(std::move(call));
  } catch (...) {
    end_turn();
    throw;
  }
}

/// By a hash of the call's number, since every nth call would keep missing periodic requests.
bool Sampler::choose_call() {
  const double draw = std::ldexp(static_cast<double>(model::random::mix(calls_++) >> 11), -53);
  if (draw >= options_.rate) return false;
  if (take_turn()) return true;
  ++skipped_;
  return false;
}

bool Sampler::take_turn() {
  if (turn_.exchange(fork_generation()) == fork_generation()) return false;
  if (Clock::now() >= paused_until_.load()) return true;
  end_turn();
  return false;
}

void Sampler::end_turn() {
  turn_ = kFree;
  ++turns_ended_;
}

void Sampler::execute_counting(runtime::ContextState& context) {
  const OverflowCounts before = context.overflow_counts();
  const AtExit count{[&] {
    const OverflowCounts after = context.overflow_counts();
    if (after.detected == before.detected) return;
    const std::scoped_lock lock(mutex_);
    metrics_.overflows.detected += after.detected - before.detected;
    metrics_.overflows.recovered += after.recovered - before.recovered;
  }};
  context.execute_unobserved();
}

void Sampler::start_check(RecordedCall call) {
  const std::scoped_lock lock(mutex_);
  if (stopped_) return end_turn();
  // The last thread has ended its turn, after which it takes no lock.
  if (std::thread last = take_thread(); last.joinable()) last.join();
  try {
    thread_ = std::make_unique<std::thread>(&Sampler::run_check, this, std::move(call));
    thread_generation_ = fork_generation();
  } catch (const std::system_error&) {
    ++skipped_;  // The process is at its limit of threads, which is no reason to fail the request.
    end_turn();
  }
}

std::thread Sampler::take_thread() {
  // A thread of the parent process can be neither joined nor detached, so its handle is leaked.
  if (thread_generation_ != fork_generation()) std::ignore = thread_.release();
  return thread_ ? std::move(*std::exchange(thread_, nullptr)) : std::thread();
}

// ---- On the check's thread

void Sampler::run_check(RecordedCall call) {
  is_checking = true;
  ::pthread_setname_np(::pthread_self(), "plumb-check");
  std::ignore = ::nice(kNiceness);  // On Linux this is the calling thread's alone.
  const Clock::time_point start = Clock::now();
  // Inside a team of one, whatever the check runs stays on this thread.
  run_team(1, [&](int) {
    const CancelWhen stopping([&] { return stopped_.load(); });
    try {
      judge_and_record(call);
    } catch (const std::exception& error) {
      if (stopped_) return;
      record_failure(fmt::format("its check was aborted: {}", error.what()));
      const std::scoped_lock lock(mutex_);
      ++metrics_.aborted;
    }
  });
  call = {};

  const std::chrono::duration<double> spent = Clock::now() - start;
  const std::chrono::duration<double> period(
      std::min(spent.count() / options_.budget, kLongestPauseSeconds));
  paused_until_ = start + std::chrono::duration_cast<Clock::duration>(period);
  {
    const std::scoped_lock lock(mutex_);
    metrics_.seconds += spent.count();
  }
  end_turn();
}

void Sampler::judge_and_record(RecordedCall& call) {
  const CheckedCase result = judge_.judge(call);
  // First, so that whoever sees a failure counted finds its files.
  if (result.verdict != CheckVerdict::Passed) record_failure(result.failure + save(call));
  const std::scoped_lock lock(mutex_);
  ++metrics_.checked;
  metrics_.failed += result.verdict == CheckVerdict::Failed;
  metrics_.inconclusive += result.verdict == CheckVerdict::Inconclusive;
  metrics_.last_error = result.error;
  metrics_.worst_error = std::max(metrics_.worst_error, result.error);
}

std::string Sampler::save(const RecordedCall& call) {
  if (options_.save_failures.empty() || std::ssize(metrics().saved) >= options_.max_saved)
    return "";
  try {
    const std::string path = save_call(call, options_.save_failures);
    const std::scoped_lock lock(mutex_);
    metrics_.saved.push_back(path);
    return fmt::format("; give explain its inputs, '{}'", path);
  } catch (const Error& error) {
    return fmt::format("; its inputs were not saved: {}", error.what());
  }
}

void Sampler::record_failure(const std::string& reason) {
  std::unique_lock lock(mutex_);
  const bool is_first = std::exchange(metrics_.last_failure, reason).empty();
  lock.unlock();
  if (!is_first) return;
  log(engine_.state()->monitor(), LogLevel::Warning,
      "a sampled call did not pass (later ones are only counted): {}", reason);
}

// ---- On any thread

SamplingMetrics Sampler::metrics() {
  const std::scoped_lock lock(mutex_);
  SamplingMetrics metrics = metrics_;
  metrics.calls = calls_;
  metrics.skipped = skipped_;
  return metrics;
}

void Sampler::wait() const {
  for (const int64_t ended = turns_ended_; turn_ == fork_generation() && turns_ended_ == ended;) {
    CancelWhen::poll();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void Sampler::stop() {
  engine_.state()->observer().replace(this, nullptr);
  std::unique_lock lock(mutex_);
  stopped_ = true;
  std::thread last = take_thread();
  lock.unlock();
  if (last.joinable()) last.join();
}

}  // namespace plumb::accuracy
