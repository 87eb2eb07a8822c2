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
    size_t bytes;  ///< At least its buffer's.
  };
  std::vector<Slot> slots;
  size_t bytes = 0;
};

/// Places the segment's temporaries. Two share memory only if the last step that uses one comes
/// before the first that uses the other.
Arena plan_arena(const Segment& segment, const std::vector<Buffer>& buffers, const Bindings& sizes);

/// Whether each buffer fits its slot at these sizes.
bool fits(const Arena& arena, const std::vector<Buffer>& buffers, const Bindings& sizes);
/// For sizes that keep changing: no slot is smaller than in `old`, and one that grows gets room to
/// grow again.
Arena grow_arena(const Arena& old, const Segment& segment, const std::vector<Buffer>& buffers,
                 const Bindings& sizes);
/// The bytes to set aside for something that had `old` and now needs `bytes`.
size_t room_to_grow(size_t old, size_t bytes);

}  // namespace plumb::plan
