#pragma once

#include <chrono>
#include <functional>

#include "plumb/export.h"

namespace plumb {

/// While it lives, Plumb's calls on this thread (runs, builds, checks) throw Cancelled once
/// `condition` gives true. They ask it on this thread, between kernels, nodes and iterations, so it
/// should be quick. Make it a local variable. Scopes nest, and any of them can cancel.
class PLUMB_API CancelWhen {
 public:
  explicit CancelWhen(std::function<bool()> condition);
  CancelWhen(const CancelWhen&) = delete;
  CancelWhen& operator=(const CancelWhen&) = delete;
  ~CancelWhen();

  /// Throws Cancelled if a scope of this thread says to stop. A long custom operator may call it.
  static void poll();

 private:
  friend class Deadline;

  std::function<bool()> condition_;
  const char* message_ = "cancelled";
  const CancelWhen* outer_;
};

/// A CancelWhen that cancels once `limit` has passed. Throws UsageError if that is negative.
class PLUMB_API Deadline {
 public:
  explicit Deadline(std::chrono::duration<double> limit);

 private:
  CancelWhen scope_;
};

}  // namespace plumb
