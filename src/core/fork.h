#pragma once

#include <atomic>
#include <mutex>

/// fork() copies only the thread that calls it, so a plain mutex that another thread holds at that
/// moment stays locked in the child for ever. These are the locks that an engine uses instead.
namespace plumb {

/// Greater in a forked child than in its parent, and otherwise constant.
int fork_generation();

/// Whether this is the thread that came out of a fork(), even one before Plumb was loaded.
bool is_forked_thread();

/// Guards data for a short time: fork() waits until no thread holds one. Never call the user's code
/// under it, since that may wait for the forking thread, as Python's does for the GIL.
class ForkSafeMutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

/// Keeps threads from doing the same long work at once, and guards no data. In a forked child it is
/// free. A thread that waits for it can be cancelled.
class WorkLock {
 public:
  void lock();
  void unlock() { holder_ = kFree; }

 private:
  static constexpr int kFree = -1;
  std::atomic<int> holder_ = kFree;  ///< The fork generation in which it was taken.
};

}  // namespace plumb
