#include "plan/memory/arena.h"
#include "core/integers.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

namespace plumb::plan {
namespace {

/// Best fit among the gaps, which merge with their neighbours.
class FreeList {
 public:
  size_t end() const { return end_; }

  size_t take(size_t bytes) {
    if (bytes == 0) return 0;
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove(offset);
      if (size > bytes) insert(offset + bytes, size - bytes);
      return offset;
    }
    size_t offset = end_;
    if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == end_) {
      offset = gaps_.rbegin()->first;
      remove(offset);
    }
    end_ = offset + bytes;
    return offset;
  }

  void give_back(size_t offset, size_t bytes) {
    if (bytes == 0) return;
    if (const auto next = gaps_.find(offset + bytes); next != gaps_.end()) {
      bytes += remove(next->first);
    }
    if (auto previous = gaps_.lower_bound(offset); previous != gaps_.begin()) {
      --previous;
      if (previous->first + previous->second == offset) {
        offset = previous->first;
        bytes += remove(offset);
      }
    }
    insert(offset, bytes);
  }

 private:
  void insert(size_t offset, size_t bytes) {
    gaps_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }

  size_t remove(size_t offset) {
    const size_t bytes = gaps_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<size_t, size_t> gaps_;
  std::set<std::pair<size_t, size_t>> by_size_;
  size_t end_ = 0;
};

struct Life {
  size_t last_step = 0;
  size_t offset = 0;
  size_t bytes = 0;
  bool placed = false;
};

/// `bytes_of` takes a buffer and the position of its slot, which is the same at any sizes.
template <class Bytes>
Arena place_temporaries(const Segment& segment, const std::vector<Buffer>& buffers,
                        const Bytes& bytes_of) {
  std::unordered_map<BufferId, Life> lives;
  const auto each_temporary = [&](const Step& step, const auto& visit) {
    for (const auto* ids : {&step.writes, &step.reads}) {
      for (const BufferId id : *ids) {
        if (buffers[id].role == Buffer::Role::Temporary) visit(id, lives[id]);
      }
    }
  };
  for (size_t k = 0; k < segment.steps.size(); ++k) {
    each_temporary(segment.steps[k], [&](BufferId, Life& life) { life.last_step = k; });
  }

  Arena arena;
  FreeList free;
  for (size_t k = 0; k < segment.steps.size(); ++k) {
    const auto place = [&](BufferId id, Life& life) {
      if (life.placed) return;
      life.bytes = round_up(bytes_of(buffers[id], arena.slots.size()), kArenaAlignment);
      life.offset = free.take(life.bytes);
      life.placed = true;
      arena.slots.push_back({id, life.offset, life.bytes});
    };
    for (int n = 0; n <= segment.steps[k].joined; ++n) each_temporary(segment.steps[k + n], place);
    // A step may both read and write a Concat's buffer, which is given back only once.
    each_temporary(segment.steps[k], [&](BufferId, Life& life) {
      if (life.last_step == k) free.give_back(life.offset, std::exchange(life.bytes, 0));
    });
  }
  arena.bytes = free.end();
  return arena;
}

}  // namespace

Arena plan_arena(const Segment& segment, const std::vector<Buffer>& buffers,
                 const Bindings& sizes) {
  return place_temporaries(segment, buffers,
                           [&](const Buffer& buffer, size_t) { return buffer.bytes_at(sizes); });
}

bool fits(const Arena& arena, const std::vector<Buffer>& buffers, const Bindings& sizes) {
  return std::ranges::all_of(arena.slots, [&](const Arena::Slot& slot) {
    return buffers[slot.buffer].bytes_at(sizes) <= slot.bytes;
  });
}

Arena grow_arena(const Arena& old, const Segment& segment, const std::vector<Buffer>& buffers,
                 const Bindings& sizes) {
  return place_temporaries(segment, buffers, [&](const Buffer& buffer, size_t slot) {
    return room_to_grow(old.slots[slot].bytes, buffer.bytes_at(sizes));
  });
}

size_t room_to_grow(size_t old, size_t bytes) {
  constexpr size_t kLeastSpareBytes = size_t{16} << 10;
  constexpr size_t kMostDoubledBytes = size_t{1} << 20;
  if (bytes <= old) return old;
  return bytes + std::max(std::clamp(bytes, kLeastSpareBytes, kMostDoubledBytes), bytes / 8);
}

}  // namespace plumb::plan
