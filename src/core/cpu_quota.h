#pragma once

#include <optional>
#include <string>

namespace plumb {

/// The cores' worth of time that this process's control group, or the strictest one above it,
/// allows: 1.5 under `docker run --cpus 1.5`. /proc and /sys are looked for under `root`.
std::optional<double> cpu_quota(const std::string& root = "");

}  // namespace plumb
