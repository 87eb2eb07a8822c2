#include "runtime/context/overflow_flags.h"

#include <algorithm>

namespace plumb::runtime {

OverflowFlags::OverflowFlags(const std::vector<WatchedStep>& watched, backend::Device& device)
    : watched_(watched) {
  if (watched.empty()) return;
  const size_t bytes = watched.back().step->id + 1;
  memory_ = device.allocate_host(bytes);
  std::fill_n(data(), bytes, 0);
}

bool OverflowFlags::any_curable() const {
  return std::ranges::any_of(watched_, [&](const WatchedStep& watched) {
    return flag_of(watched).load(std::memory_order_relaxed) != 0 && !watched.curable.empty();
  });
}

WatchedSteps OverflowFlags::take() {
  WatchedSteps overflowed;
  for (const WatchedStep& watched : watched_) {
    if (flag_of(watched).load(std::memory_order_relaxed) == 0) continue;
    flag_of(watched).store(0, std::memory_order_relaxed);
    overflowed.push_back(&watched);
  }
  return overflowed;
}

}  // namespace plumb::runtime
