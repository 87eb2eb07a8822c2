#pragma once

#include <chrono>
#include <thread>

#include "accuracy/sampling/call_judge.h"
#include "runtime/engine/call_observer.h"

namespace plumb::accuracy {

/// Chooses calls, and has them judged one at a time. Each check gets a new thread, so there is no
/// queue to grow, and no idle thread for a fork() to lose.
class Sampler final : public runtime::CallObserver {
 public:
  Sampler(const Engine& engine, SamplingOptions options);

  void execute(runtime::ContextState& context) override;

  SamplingMetrics metrics();
  void wait() const;
  /// Leaves the engine, and ends the thread. It must be called before the destructor.
  void stop();

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int kFree = -1;

  bool choose_call();
  bool take_turn();
  void end_turn();
  void execute_counting(runtime::ContextState& context);
  void start_check(RecordedCall call);
  std::thread take_thread();

  // On the check's thread.
  void run_check(RecordedCall call);
  void judge_and_record(RecordedCall& call);
  /// Gives a clause about it for the failure's message, if the options ask for it to be saved.
  std::string save(const RecordedCall& call);
  void record_failure(const std::string& reason);

  Engine engine_;
  SamplingOptions options_;
  CallJudge judge_;

  std::atomic<int64_t> calls_ = 0;
  std::atomic<int64_t> skipped_ = 0;
  /// The fork generation in which a call is being recorded or checked. So in a child it is free.
  std::atomic<int> turn_ = kFree;
  std::atomic<int64_t> turns_ended_ = 0;
  std::atomic<Clock::time_point> paused_until_{};
  std::atomic<bool> stopped_ = false;

  ForkSafeMutex mutex_;
  SamplingMetrics metrics_;
  std::unique_ptr<std::thread> thread_;
  int thread_generation_ = 0;
};

}  // namespace plumb::accuracy
