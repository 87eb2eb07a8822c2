#include "core/held_team.h"

#include <chrono>
#include <exception>
#include <thread>

#include "core/team.h"

namespace plumb {
namespace {

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Spins, then lets other threads have the core, and then sleeps. Gives the new value.
int wait_for_change(const std::atomic<int>& counter, int old) {
  constexpr int kSpins = 1000;
  using Clock = std::chrono::steady_clock;
  static const auto kPatience = spin_time();
  for (int i = 0; kPatience.count() > 0 && i < kSpins && counter == old; ++i) relax();
  if (const int now = counter; now != old) return now;
  for (const auto end = Clock::now() + kPatience; counter == old && Clock::now() < end;)
    std::this_thread::yield();
  counter.wait(old);
  return counter;
}

}  // namespace

void HeldTeam::hold(int threads, const std::function<void(HeldTeam&)>& body) {
  HeldTeam team;
  std::exception_ptr error;
  run_team(threads, [&](int index) {
    if (index > 0) return team.serve(index);
    try {
      body(team);
    } catch (...) {
      error = std::current_exception();
    }
    team.turn_ = kReleased;
    team.turn_.notify_all();
  });
  if (error) std::rethrow_exception(error);
}

void HeldTeam::run(const void* state, void (*member)(const void*, int)) noexcept {
  constexpr int kMostTurns = 1 << 30;
  state_ = state;
  member_ = member;
  const int open = turn_.load(std::memory_order_relaxed) % kMostTurns + 1;
  turn_ = open;
  turn_.notify_all();
  member(state, 0);
  turn_ = open + 1;
  for (int count = working_; count > 0;) count = wait_for_change(working_, count);
}

void HeldTeam::serve(int index) {
  for (int seen = 0; (seen = wait_for_change(turn_, seen)) != kReleased;) {
    if (seen % 2 == 0) continue;
    // Either run() sees this count once it has closed the turn, or this thread sees the turn
    // closed.
    ++working_;
    if (turn_ == seen) member_(state_, index);
    if (--working_ == 0) working_.notify_one();
  }
}

}  // namespace plumb
