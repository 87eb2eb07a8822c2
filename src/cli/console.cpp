#include "cli/console.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "plumb/error.h"
#include "plumb/report.h"

namespace plumb::cli {
namespace {

using namespace std::chrono_literals;

// Work that ends before the first draw shows no bar at all.
constexpr auto kFirstDraw = 500ms;
constexpr auto kBetweenDraws = 100ms;
constexpr int64_t kBarWidth = 24;

size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

bool write_line(std::FILE* stream, std::string_view text) {
  std::string line = for_terminal(text);
  if (!line.ends_with('\n')) line += '\n';
  return std::fputs(line.c_str(), stream) >= 0 && std::fflush(stream) == 0;
}

}  // namespace

Console::Console()
    : on_terminal_(isatty(STDERR_FILENO) != 0), next_draw_(Clock::now() + kFirstDraw) {}

Console::~Console() { erase_progress(); }

Monitor Console::monitor() {
  Monitor monitor;
  monitor.log = [this](LogLevel level, std::string_view message) { log(level, message); };
  if (on_terminal_) {
    monitor.progress = [this](std::string_view stage, int64_t done, int64_t total) {
      draw_progress(stage, done, total);
    };
  }
  return monitor;
}

void Console::print(std::string_view text) {
  erase_progress();
  if (!write_line(stdout, text)) throw FileError("cannot write to standard output");
}

void Console::say(std::string_view message) {
  erase_progress();
  write_line(stderr, message);
}

void Console::log(LogLevel level, std::string_view message) {
  if (level == LogLevel::Warning) say(fmt::format("warning: {}", message));
  if (level == LogLevel::Note) say(fmt::format("note: {}", message));
  if (level == LogLevel::Verbose && verbose) say(message);
}

void Console::draw_progress(std::string_view stage, int64_t done, int64_t total) {
  if (Clock::now() < next_draw_) return;
  next_draw_ = Clock::now() + kBetweenDraws;
  const int64_t filled = total > 0 ? std::clamp(done * kBarWidth / total, {}, kBarWidth) : 0;
  std::string line = fmt::format("[{:#<{}}{:.<{}}] {}/{} {}", "", filled, "", kBarWidth - filled,
                                 done, total, for_terminal(stage));
  // A line that wraps could not be erased.
  line.resize(std::min({line.size(), line.find('\n'), terminal_width() - 1}));
  std::fprintf(stderr, "\r\033[K%s", line.c_str());
  progress_drawn_ = true;
}

void Console::erase_progress() {
  if (progress_drawn_) std::fputs("\r\033[K", stderr);
  progress_drawn_ = false;
}

}  // namespace plumb::cli
