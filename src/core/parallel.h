#pragma once

#include <cstdint>
#include <functional>

namespace plumb {

/// The cores that this process may use.
int available_threads();

/// Calls body(begin, end) on ranges that cover [0, count), none shorter than `grain` but the last,
/// on up to `threads` threads (0: all). Runs inline when nested. Rethrows the first exception.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body,
                  int threads = 0);

/// As parallel_for, for a few long jobs of unequal length, which are handed out one by one.
void parallel_jobs(int64_t count, const std::function<void(int64_t)>& job, int threads = 0);

}  // namespace plumb
