#pragma once

#include <cstdint>
#include <span>
#include <vector>

/// Which steps may run side by side.
namespace plumb::backend::cuda {

struct Extent {
  uintptr_t address = 0;
  uint64_t bytes = 0;
  int buffer = -1;  ///< Two steps that write one buffer write different regions of it.

  bool overlaps(const Extent& other) const {
    return bytes > 0 && other.bytes > 0 && address < other.address + other.bytes &&
           other.address < address + bytes;
  }
  bool operator==(const Extent&) const = default;
};

/// One step's use of a buffer.
struct Access {
  Extent extent;
  bool written = false;
};

/// Whether one of `some` shares memory with another buffer of `all`, and either is written.
bool conflicts_with_another(std::vector<Access> some, std::span<const Access> all);

/// The memory that a step touches.
struct Footprint {
  std::vector<Extent> reads;
  std::vector<Extent> writes;
};

/// For each step, the earlier ones that it has to wait for directly, nearest first. Two steps of
/// which one writes what the other touches always keep their order. So do any that are far apart,
/// which keeps the time linear.
std::vector<std::vector<int>> dependencies(std::span<const Footprint> steps);

}  // namespace plumb::backend::cuda
