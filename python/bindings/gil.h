#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>

// Before 3.14, an exiting Python ends any daemon thread that wants the GIL, by unwinding its stack.
// That aborts the process at the first destructor or parallel region. With these, in the place of
// nanobind's guards, the thread sleeps until the process ends, as it does from 3.14 on.
namespace plumb::python {

[[noreturn]] inline void sleep_until_exit() {
  for (;;) ::pause();
}

template <class Call>
auto sleeping_if_ended(Call call) {
  try {
    return call();
  } catch (...) {
    // The end of a thread is no C++ exception.
    if (!std::current_exception()) sleep_until_exit();
    throw;
  }
}

inline bool is_main_thread() { return ::gettid() == ::getpid(); }
inline bool is_python_exiting() { return Py_IsInitialized() == 0; }

class ReleasedGil {
 public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() {
    sleeping_if_ended([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

/// Returns call(), which runs with the GIL.
template <class Call>
auto with_gil(Call call) {
  if (is_python_exiting() && !is_main_thread()) sleep_until_exit();
  const struct Held {
    PyGILState_STATE before;
    ~Held() { PyGILState_Release(before); }
  } held{sleeping_if_ended(PyGILState_Ensure)};
  return sleeping_if_ended(call);
}

}  // namespace plumb::python
