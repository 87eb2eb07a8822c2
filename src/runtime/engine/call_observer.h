#pragma once

#include <atomic>
#include <memory>

#include "core/fork.h"

namespace plumb::runtime {

class ContextState;

/// Wraps each call of an engine that waits for its results. Safe across threads.
class CallObserver {
 public:
  virtual ~CallObserver() = default;
  /// Must make the call, with ContextState::execute_unobserved().
  virtual void execute(ContextState& context) = 0;
};

/// Holds an engine's observer. While it is empty, asking takes no lock.
class ObserverSlot {
 public:
  std::shared_ptr<CallObserver> get() {
    if (!is_set_) return nullptr;
    const std::scoped_lock lock(mutex_);
    return observer_;
  }

  /// False, and no change, if the slot does not hold `expected`.
  bool replace(const CallObserver* expected, std::shared_ptr<CallObserver> observer) {
    const std::scoped_lock lock(mutex_);
    if (observer_.get() != expected) return false;
    observer_.swap(observer);
    is_set_ = observer_ != nullptr;
    return true;
  }

 private:
  std::atomic<bool> is_set_ = false;
  ForkSafeMutex mutex_;
  std::shared_ptr<CallObserver> observer_;
};

}  // namespace plumb::runtime
