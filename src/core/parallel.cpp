#include "core/parallel.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <exception>
#include <mutex>

#include "core/cpu_quota.h"
#include "core/team.h"

namespace plumb {
namespace {

/// Read as the library loads, since every parallel loop asks.
const std::optional<double> kCpuQuota = cpu_quota();

int team_size(int threads) {
  if (is_in_team()) return 1;
  return threads > 0 ? threads : available_threads();
}

}  // namespace

int available_threads() {
  // Not omp_get_max_threads(), which PyTorch changes for its own kernels.
  constexpr long kMostThreads = 4096;
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const long asked = setting ? std::strtol(setting, nullptr, 10) : 0;
  if (asked > 0) return static_cast<int>(std::min(asked, kMostThreads));
  const double cores = std::max(1, omp_get_num_procs());
  // Rounded down: a team that outruns its quota is stopped, all of it, for the rest of the period.
  return static_cast<int>(std::clamp(std::floor(kCpuQuota.value_or(cores)), 1.0, cores));
}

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
  std::mutex failing;
  std::atomic<int64_t> next = 0;
  run_team(team, [&](int) {
    for (int64_t i = next++; i < failed; i = next++) {
      try {
        job(i);
      } catch (...) {
        const std::scoped_lock lock(failing);
        if (i < failed) {
          failed = i;
          error = std::current_exception();
        }
      }
    }
  });
  if (error) std::rethrow_exception(error);
}

}  // namespace plumb
