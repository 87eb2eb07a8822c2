#pragma once

#include <cstddef>
#include <vector>

#include "plan/step.h"

namespace plumb::plan {

inline constexpr size_t kArenaAlignment = 256;

struct Arena {
  struct Slot {
    BufferId buffer;
    size_t offset;
  };
  std::vector<Slot> slots;
  size_t bytes = 0;
};

/// Places the segment's temporaries. Two share memory only if the last step that uses one comes
/// before the first that uses the other.
Arena plan_arena(const Segment& segment, const std::vector<Buffer>& buffers, const Bindings& sizes);

}  // namespace plumb::plan
