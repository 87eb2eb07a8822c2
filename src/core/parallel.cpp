#include "core/parallel.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>

namespace plumb {
namespace {

int team_size(int threads) {
  if (omp_in_parallel()) return 1;
  return threads > 0 ? threads : available_threads();
}

}  // namespace

int available_threads() { return std::max(1, omp_get_num_procs()); }

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body,
                  int threads) {
  if (count <= 0) return;
  const int64_t most = count / std::max<int64_t>(grain, 1);
  const int64_t parts = most < 2 ? 1 : std::min<int64_t>(most, team_size(threads));
  if (parts == 1) return body(0, count);
  const auto start = [&](int64_t part) {
    return count / parts * part + std::min(part, count % parts);
  };
  parallel_jobs(parts, [&](int64_t part) { body(start(part), start(part + 1)); }, threads);
}

void parallel_jobs(int64_t count, const std::function<void(int64_t)>& job, int threads) {
  const int team = count < 2 ? 1 : team_size(threads);
  if (team == 1) {
    for (int64_t i = 0; i < count; ++i) job(i);
    return;
  }
  // The lowest failing job is the one reported, so that the message does not depend on timing.
  std::atomic<int64_t> failed = count;
  std::exception_ptr error;
#pragma omp parallel for schedule(dynamic) num_threads(team)
  for (int64_t i = 0; i < count; ++i) {
    if (i > failed) continue;
    try {
      job(i);
    } catch (...) {
#pragma omp critical(plumb_parallel_error)
      if (i < failed) {
        failed = i;
        error = std::current_exception();
      }
    }
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace plumb
