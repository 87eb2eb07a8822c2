// All of Plumb's parallel regions are opened here.
//
// GCC's OpenMP keeps a pool for each thread that has opened a region, be it for Plumb or for
// PyTorch. After a fork() the pool's threads are gone, and the next region of the forked thread
// waits for them for ever. So that thread never opens one: a new thread does it in its place.

#include "core/team.h"

#include <omp.h>
#include <semaphore.h>
#include <strings.h>

#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>

#include "core/fork.h"

namespace plumb {
namespace {

thread_local bool is_member = false;

struct TeamWork {
  int threads;
  const void* state;
  void (*member)(const void*, int);

  void run_member(int index) const {
    const bool was_member = std::exchange(is_member, true);
    member(state, index);
    is_member = was_member;
  }

  void run_members_from(int first) const {
#pragma omp parallel num_threads(threads - first)
    run_member(first + omp_get_thread_num());
  }
};

/// Spins before it sleeps, as OpenMP's threads do between kernels, unless they are told not to.
class SpinningSemaphore {
 public:
  SpinningSemaphore() { sem_init(&count_, 0, 0); }

  void release() { sem_post(&count_); }
  void acquire() {
    using Clock = std::chrono::steady_clock;
    for (const auto end = Clock::now() + spin_; Clock::now() < end; std::this_thread::yield()) {
      if (sem_trywait(&count_) == 0) return;
    }
    while (sem_wait(&count_) != 0) continue;  // A signal has interrupted it.
  }

 private:
  sem_t count_;
  std::chrono::microseconds spin_ = spin_time();
};

/// The thread that opens regions for the forked one, which itself works as member 0. It lasts as
/// long as the process.
class ProxyThread {
 public:
  ProxyThread() { std::thread(&ProxyThread::serve, this).detach(); }

  bool is_alive() const { return generation_ == fork_generation(); }

  void run(const TeamWork& work) {
    work_ = &work;
    started_.release();
    work.run_member(0);
    finished_.acquire();
  }

 private:
  [[noreturn]] void serve() {
    for (;;) {
      started_.acquire();
      work_->run_members_from(1);
      finished_.release();
    }
  }

  int generation_ = fork_generation();
  const TeamWork* work_ = nullptr;
  SpinningSemaphore started_;
  SpinningSemaphore finished_;
};

}  // namespace

void run_team(int threads, const void* state, void (*member)(const void*, int)) {
  const TeamWork work{threads, state, member};
  if (threads < 2 || is_member) return work.run_member(0);
  if (!is_forked_thread()) return work.run_members_from(0);
  static ProxyThread* proxy = nullptr;  // Only the forked thread gets here.
  if (!proxy || !proxy->is_alive()) proxy = new ProxyThread;
  proxy->run(work);
}

std::chrono::microseconds spin_time() {
  const char* policy = std::getenv("OMP_WAIT_POLICY");
  return std::chrono::microseconds(policy && strcasecmp(policy, "passive") == 0 ? 0 : 1000);
}

bool is_in_team() { return is_member || omp_in_parallel() != 0; }

}  // namespace plumb
