// Threads are fibers. They switch with _longjmp, since swapcontext makes a system call each time.

#undef _FORTIFY_SOURCE  // It refuses a jump to another stack.

#include "backend/codegen/threads.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "core/fail.h"

namespace plumb::backend::cuda::testing {
namespace {

constexpr int kWarp = 32;
constexpr size_t kStackBytes = 128 << 10;

enum class State : uint8_t { Ready, AtShuffle, AtBarrier, Done };

struct Fiber {
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  jmp_buf place;
  bool started = false;
  State state = State::Done;
  unsigned offered = 0;
  int wanted_lane = 0;
  unsigned received = 0;
};

/// Kernels reach this through plain function pointers.
struct Scheduler {
  std::vector<Fiber> fibers{1024};
  Fiber* running = nullptr;
  jmp_buf place;
  const std::function<void()>* thread = nullptr;
  const std::function<void()>* on_wait = nullptr;
  bool waited = false;
} scheduler;

void pause(State state) {
  scheduler.running->state = state;
  if (_setjmp(scheduler.running->place) == 0) _longjmp(scheduler.place, 1);
}

void fiber_main() {
  for (;;) {
    (*scheduler.thread)();
    pause(State::Done);
  }
}

void resume(Fiber& fiber) {
  scheduler.running = &fiber;
  if (_setjmp(scheduler.place) != 0) return;
  if (fiber.started) _longjmp(fiber.place, 1);
  fiber.started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack.get(), .ss_size = kStackBytes};
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

unsigned shuffle(unsigned value, int lane) {
  scheduler.running->offered = value;
  scheduler.running->wanted_lane = lane;
  pause(State::AtShuffle);
  return scheduler.running->received;
}

/// Until each of its threads is at a barrier or done.
void run_warp(Machine& machine, int first, int count, bool backwards) {
  Fiber* warp = &scheduler.fibers[first];
  for (;;) {
    int shuffling = 0;
    for (int n = 0; n < count; ++n) {
      const int lane = backwards ? count - 1 - n : n;
      machine.thread.x = first + lane;
      if (warp[lane].state != State::Done) resume(warp[lane]);
      shuffling += warp[lane].state == State::AtShuffle;
    }
    if (shuffling == 0) return;
    ensure(shuffling == kWarp, "all of a warp takes part in a shuffle");
    for (int lane = 0; lane < kWarp; ++lane)
      warp[lane].received = warp[warp[lane].wanted_lane].offered;
  }
}

}  // namespace

void run_block(Machine& machine, bool backwards, const std::function<void()>& thread,
               const std::function<void()>& on_wait) {
  const int threads = static_cast<int>(machine.block_size.x);
  ensure(threads > 0 && threads <= scheduler.fibers.size(), "a block has 1 to 1024 threads");
  machine.barrier = [] { pause(State::AtBarrier); };
  machine.shuffle = shuffle;
  machine.wait = [] {
    if (!std::exchange(scheduler.waited, true)) (*scheduler.on_wait)();
  };
  scheduler.thread = &thread;
  scheduler.on_wait = &on_wait;
  scheduler.waited = false;
  for (int n = 0; n < threads; ++n) scheduler.fibers[n].state = State::Ready;

  const int warps = (threads + kWarp - 1) / kWarp;
  for (int done = 0; done != threads;) {
    ensure(done == 0, "all of a block reaches a barrier");
    for (int n = 0; n < warps; ++n) {
      const int first = (backwards ? warps - 1 - n : n) * kWarp;
      run_warp(machine, first, std::min(kWarp, threads - first), backwards);
    }
    for (int n = 0; n < threads; ++n) done += scheduler.fibers[n].state == State::Done;
  }
  ensure(scheduler.waited, "every block waits for the launches ahead");
}

}  // namespace plumb::backend::cuda::testing
