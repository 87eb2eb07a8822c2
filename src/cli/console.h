#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "plumb/monitor.h"

namespace plumb::cli {

/// Results go to standard output; messages and progress go to standard error. All text is made
/// printable on the way.
class Console {
 public:
  Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console();

  bool json = false;
  bool verbose = false;

  /// Logs to this console, and draws a progress bar where it is a terminal.
  Monitor monitor();

  /// Prints to_json(result...) or to_text(result...), as --json chose.
  template <class... Result>
  void report(const Result&... result) {
    print(json ? to_json(result...) : to_text(result...));
  }

  /// Writes to standard output, ending the line if the text does not.
  void print(std::string_view text);
  /// Writes a line to standard error.
  void say(std::string_view message);
  void log(LogLevel level, std::string_view message);

 private:
  using Clock = std::chrono::steady_clock;

  void draw_progress(std::string_view stage, int64_t done, int64_t total);
  void erase_progress();

  bool on_terminal_;
  bool progress_drawn_ = false;
  Clock::time_point next_draw_;
};

}  // namespace plumb::cli
