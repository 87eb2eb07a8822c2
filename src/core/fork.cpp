#include "core/fork.h"

#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>

#include "plumb/cancel.h"

namespace plumb {
namespace {

/// Holders of a ForkSafeMutex share it, and fork() takes it alone.
pthread_rwlock_t fork_gate = PTHREAD_RWLOCK_INITIALIZER;
std::atomic<int> generation = 0;

/// Reads PF_FORKNOEXEC, a bit of the ninth field; the second is a name in parentheses.
bool was_forked_without_exec() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int field = 3; field < 9; ++field) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return (flags & kForkedWithoutExec) != 0;
}

void after_fork_in_child() {
  // The lock knows its writer by a thread id, which is another in the child.
  pthread_rwlock_init(&fork_gate, nullptr);
  ++generation;
}

[[gnu::constructor]] void watch_forks() {
  generation = was_forked_without_exec() ? 1 : 0;
  pthread_atfork([] { pthread_rwlock_wrlock(&fork_gate); },
                 [] { pthread_rwlock_unlock(&fork_gate); }, after_fork_in_child);
}

}  // namespace

int fork_generation() { return generation.load(std::memory_order_relaxed); }

bool is_forked_thread() {
  // Kept, since asking takes two system calls and this precedes every parallel kernel.
  thread_local int known_in = 0;
  thread_local bool is_forked = false;
  if (known_in != fork_generation()) {
    known_in = fork_generation();
    is_forked = ::gettid() == ::getpid();
  }
  return is_forked;
}

void ForkSafeMutex::lock() {
  pthread_rwlock_rdlock(&fork_gate);
  mutex_.lock();
}

void ForkSafeMutex::unlock() {
  mutex_.unlock();
  pthread_rwlock_unlock(&fork_gate);
}

void WorkLock::lock() {
  while (holder_.exchange(fork_generation()) == fork_generation()) {
    CancelWhen::poll();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace plumb
