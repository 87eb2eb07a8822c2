#pragma once

#include <chrono>
#include <exception>
#include <optional>

#include "bindings.h"
#include "plumb/cancel.h"
#include "plumb/error.h"

namespace plumb::python {

/// While it lives, Ctrl-C, plumb.deadline and plumb.cancel_when cancel this thread's work. Make and
/// destroy it with the GIL.
class Interrupts {
 public:
  Interrupts();

  /// Raises what a signal's handler or a condition has raised, if any has.
  void raise_pending() const;

 private:
  using Clock = std::chrono::steady_clock;

  bool should_stop();
  void ask_python();

  nb::object condition_;  ///< Null if there is none.
  bool stopped_ = false;
  std::exception_ptr pending_;
  Clock::time_point next_look_;
  CancelWhen scope_{[this] { return should_stop(); }};
  std::optional<Deadline> deadline_;  ///< Last, since scopes must end in reverse order.
};

/// Returns work(), which runs without the GIL and can be cancelled.
template <class Work>
auto run_cancellable(Work work) {
  Interrupts interrupts;
  try {
    const ReleasedGil release;
    return work();
  } catch (const Cancelled&) {
    interrupts.raise_pending();
    throw;
  }
}

}  // namespace plumb::python
