#pragma once

#include <fmt/core.h>

#include "plumb/monitor.h"

namespace plumb {

template <class... Args>
void log(const Monitor& monitor, LogLevel level, fmt::format_string<Args...> format,
         Args&&... args) {
  if (monitor.log) monitor.log(level, fmt::vformat(format, fmt::make_format_args(args...)));
}

/// Throws Cancelled if the caller has asked to stop.
void poll(const Monitor& monitor);

/// Reports progress, then polls.
void report_progress(const Monitor& monitor, std::string_view stage, int64_t done, int64_t total);

}  // namespace plumb
