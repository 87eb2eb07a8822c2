#include "watch.h"

#include <atomic>
#include <utility>

namespace plumb::python {

struct Watch::State {
  explicit State(nb::handle monitor) : monitor(monitor.inc_ref()) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  // An engine may drop its monitor on any thread, or after the interpreter has ended.
  ~State() {
    if (!is_python_exiting()) with_gil([this] { monitor.dec_ref(); });
  }

  /// No exception may pass through the work, which may be inside a parallel region.
  template <class Call>
  void notify(Call call) {
    if (is_python_exiting()) return;
    with_gil([&] {
      try {
        if (!pending) call();
      } catch (nb::python_error& error) {
        if (running) {
          pending = std::current_exception();
        } else {
          error.discard_as_unraisable(monitor);
        }
      }
    });
  }

  bool cancelled() const { return running && pending != nullptr; }

  nb::handle monitor;
  std::atomic<bool> running = true;
  std::exception_ptr pending;
};

Watch::Watch(nb::handle monitor) : state_(std::make_shared<State>(monitor)) {
  monitor_.log = [state = state_](LogLevel level, std::string_view message) {
    const char* name = level == LogLevel::Note ? "note" : "warning";
    if (level == LogLevel::Verbose) name = "verbose";
    state->notify([&] { state->monitor.attr("log")(name, for_terminal(message)); });
  };
  monitor_.progress = [state = state_](std::string_view stage, int64_t done, int64_t total) {
    state->notify([&] { state->monitor.attr("progress")(for_terminal(stage), done, total); });
  };
  monitor_.cancelled = [state = state_] { return state->cancelled(); };
}

Watch::~Watch() {
  state_->running = false;
  state_->pending = nullptr;
}

void Watch::raise_pending() {
  if (state_->pending) std::rethrow_exception(std::exchange(state_->pending, nullptr));
}

}  // namespace plumb::python
