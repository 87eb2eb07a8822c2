#include "interrupts.h"

#include <algorithm>

namespace plumb::python {
namespace {

/// Taking the GIL from a busy thread costs milliseconds, so Python is asked only so often.
constexpr std::chrono::milliseconds kBetweenLooks(50);

/// Gives None, or what plumb.cancel's innermost block asks: a time.monotonic() and a condition.
nb::handle current_limits;

}  // namespace

Interrupts::Interrupts() : next_look_(Clock::now() + kBetweenLooks) {
  const nb::object limits = current_limits();
  if (limits.is_none()) return;
  const std::chrono::duration<double> end(nb::cast<double>(limits[0]));
  const std::chrono::duration<double> left = end - Clock::now().time_since_epoch();
  deadline_.emplace(std::max(left, left.zero()));
  if (limits[1].is_none()) return;
  condition_ = limits[1];
  sleeping_if_ended([this] { ask_python(); });
}

bool Interrupts::should_stop() {
  if (stopped_ || Clock::now() < next_look_) return stopped_;
  // Only the main thread handles signals.
  if (condition_.is_valid() || is_main_thread()) with_gil([this] { ask_python(); });
  next_look_ = Clock::now() + kBetweenLooks;
  return stopped_;
}

void Interrupts::ask_python() {
  try {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    stopped_ = condition_.is_valid() && nb::cast<bool>(condition_());
  } catch (const nb::python_error&) {
    pending_ = std::current_exception();
    stopped_ = true;
  }
}

void Interrupts::raise_pending() const {
  if (pending_) std::rethrow_exception(pending_);
}

void bind_interrupts(nb::module_& module) {
  const nb::object variable = nb::module_::import_("contextvars")
                                  .attr("ContextVar")("plumb", nb::arg("default") = nb::none());
  module.attr("cancel_limits") = variable;
  current_limits = nb::object(variable.attr("get")).release();
}

}  // namespace plumb::python
