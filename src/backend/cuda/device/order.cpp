#include "backend/cuda/device/order.h"

#include <algorithm>

namespace plumb::backend::cuda {
namespace {

/// A step waits for all that are this far behind it. It is enough to look back twice as far,
/// because the step at this distance waits for the rest.
constexpr int kWindow = 32;

bool overlap(const std::vector<Extent>& some, const std::vector<Extent>& others) {
  return std::ranges::any_of(some, [&](const Extent& one) {
    return std::ranges::any_of(others, [&](const Extent& other) { return one.overlaps(other); });
  });
}

bool overwrite(const std::vector<Extent>& some, const std::vector<Extent>& others) {
  return std::ranges::any_of(some, [&](const Extent& one) {
    return std::ranges::any_of(others, [&](const Extent& other) {
      return one.overlaps(other) && (one.buffer < 0 || one.buffer != other.buffer);
    });
  });
}

bool conflict(const Footprint& a, const Footprint& b) {
  return overlap(a.writes, b.reads) || overwrite(a.writes, b.writes) || overlap(a.reads, b.writes);
}

}  // namespace

bool conflicts_with_another(std::vector<Access> some, std::span<const Access> all) {
  const auto start = [](const Access& access) { return access.extent.address; };
  std::ranges::sort(some, {}, start);
  std::vector<uintptr_t> furthest_end;  // Of those up to each.
  furthest_end.reserve(some.size());
  for (const Access& access : some) {
    furthest_end.push_back(std::max<uintptr_t>(start(access) + access.extent.bytes,
                                               furthest_end.empty() ? 0 : furthest_end.back()));
  }
  // Most accesses lie in an arena, and so in the same gap between those as the one before.
  uintptr_t gap_start = 0, gap_end = 0;
  for (const Access& other : all) {
    const uintptr_t end = start(other) + other.extent.bytes;
    if (gap_start <= start(other) && end <= gap_end) continue;
    const auto later = std::ranges::lower_bound(some, end, {}, start);
    gap_start = later == some.begin() ? 0 : furthest_end[later - some.begin() - 1];
    gap_end = later == some.end() ? UINTPTR_MAX : start(*later);
    for (auto k = later - some.begin() - 1; k >= 0 && furthest_end[k] > start(other); --k) {
      const Access& one = some[k];
      if (one.extent.buffer != other.extent.buffer && (one.written || other.written) &&
          one.extent.overlaps(other.extent))
        return true;
    }
  }
  return false;
}

std::vector<std::vector<int>> dependencies(std::span<const Footprint> steps) {
  const int count = static_cast<int>(steps.size());
  std::vector<std::vector<int>> waits(count);
  // Bit d says that the step d places back has ended when this one has.
  std::vector<uint64_t> ended(count, 1);
  for (int step = 0; step < count; ++step) {
    for (int distance = 1; distance < 2 * kWindow && distance <= step; ++distance) {
      const int earlier = step - distance;
      if ((ended[step] >> distance & 1) != 0) continue;
      if (distance < kWindow && !conflict(steps[earlier], steps[step])) continue;
      waits[step].push_back(earlier);
      ended[step] |= ended[earlier] << distance;
    }
  }
  return waits;
}

}  // namespace plumb::backend::cuda
