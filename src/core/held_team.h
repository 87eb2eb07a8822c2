#pragma once

#include <atomic>
#include <functional>

namespace plumb {

/// A team that stays together for many short pieces of work. OpenMP waits for all its threads at
/// the end of each, which takes milliseconds if one has lost its core. Here a thread that comes too
/// late for a piece is left out of it.
class HeldTeam {
 public:
  /// Calls `body` on this thread, while up to threads - 1 others wait for its work. It may throw.
  static void hold(int threads, const std::function<void(HeldTeam&)>& body);

  /// As run_team(), but member 0 must be able to do all the work by itself.
  template <class Member>
  void run(const Member& member) {
    run(&member, [](const void* state, int index) { (*static_cast<const Member*>(state))(index); });
  }

 private:
  static constexpr int kReleased = -2;

  HeldTeam() = default;
  void run(const void* state, void (*member)(const void*, int)) noexcept;
  void serve(int index);

  /// Odd while a piece is open. Each counter has a cache line to itself.
  alignas(64) std::atomic<int> turn_ = 0;
  const void* state_ = nullptr;
  void (*member_)(const void*, int) = nullptr;
  alignas(64) std::atomic<int> working_ = 0;
};

}  // namespace plumb
