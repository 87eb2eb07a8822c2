#include "backend/cpu/task.h"

#include "core/held_team.h"
#include "core/team.h"

namespace plumb::backend::cpu {

void Frame::spread(int64_t count, double cost, const void* state,
                   void (*job)(const void*, int64_t, Scratch)) const {
  // Waking the team and waiting for it takes some thousands of cycles.
  constexpr double kLeastSharedCost = 20000;
  const auto scratch = [&](int thread) {
    return Scratch(threads_memory + thread * thread_stride + kCacheLine);
  };
  if (threads == 1 || count < 2 || cost < kLeastSharedCost) {
    for (int64_t i = 0; i < count; ++i) job(state, i, scratch(0));
    return;
  }
  const auto first_job = [&](int thread) { return divide_up(count * thread, threads); };
  const auto cursor = [&](int thread) {
    return std::atomic_ref(*reinterpret_cast<int64_t*>(threads_memory + thread * thread_stride));
  };
  for (int thread = 0; thread < threads; ++thread) {
    cursor(thread).store(first_job(thread), std::memory_order_relaxed);
  }
  const auto member = [&](int self) {
    for (int step = 0; step < threads; ++step) {
      const int owner = (self + step) % threads;
      const int64_t end = first_job(owner + 1);
      while (cursor(owner).load(std::memory_order_relaxed) < end) {
        const int64_t i = cursor(owner).fetch_add(1, std::memory_order_relaxed);
        if (i < end) job(state, i, scratch(self));
      }
    }
  };
  ++*shared_spreads;
  team ? team->run(member) : run_team(threads, member);
}

}  // namespace plumb::backend::cpu
