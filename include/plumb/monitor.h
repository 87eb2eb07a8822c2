#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace plumb {

enum class LogLevel : uint8_t { Verbose, Note, Warning };

/// How long work reports to its caller. Any member may be empty. They are called one at a time, on
/// the thread that asked for the work.
struct Monitor {
  std::function<void(LogLevel level, std::string_view message)> log;
  std::function<void(std::string_view stage, int64_t done, int64_t total)> progress;
  /// Polled; true makes the work throw Cancelled.
  std::function<bool()> cancelled;
};

}  // namespace plumb
