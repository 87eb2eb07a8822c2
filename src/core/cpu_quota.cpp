#include "core/cpu_quota.h"

#include <algorithm>
#include <fstream>

namespace plumb {
namespace {

/// Version 2 of control groups has both numbers in one file, and version 1 has a file for each.
/// With no limit, the quota is "max" or -1.
std::optional<double> quota_in(const std::string& folder) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return quota / period;
}

}  // namespace

std::optional<double> cpu_quota(const std::string& root) {
  std::optional<double> least;
  std::ifstream groups(root + "/proc/self/cgroup");
  // A line is "id:controllers:path". Version 2 lists no controllers.
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    const bool has_cpu = ("," + controllers + ",").find(",cpu,") != std::string::npos;
    if (!has_cpu && !controllers.empty()) continue;
    const std::string mount = root + (has_cpu ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup");
    // A container may see its own group at the mount, and the folders of the path not at all.
    for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      if (const auto quota = quota_in(mount + path))
        least = std::min(*quota, least.value_or(*quota));
    }
  }
  return least;
}

}  // namespace plumb
