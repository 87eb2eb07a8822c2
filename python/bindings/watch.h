#pragma once

#include "interrupts.h"

namespace plumb::python {

/// Runs long work as run_cancellable does, reporting to a plumb.Monitor. An exception in one of
/// the monitor's functions cancels the work and is raised in its place.
class Watch {
 public:
  explicit Watch(nb::handle monitor);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  /// Returns work(monitor). What the work makes may keep the monitor, to log to it later.
  template <class Work>
  auto run(Work work) {
    try {
      auto result = run_cancellable([&] { return work(monitor_); });
      raise_pending();
      return result;
    } catch (const Cancelled&) {
      raise_pending();
      throw;
    }
  }

 private:
  struct State;
  void raise_pending();

  std::shared_ptr<State> state_;
  Monitor monitor_;
};

}  // namespace plumb::python
