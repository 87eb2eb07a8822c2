#include "plan/memory/arena.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

namespace plumb::plan {
namespace {

struct Case {
  std::vector<Buffer> buffers;
  Segment segment;
};

Case random_case(std::mt19937& random, const Size& batch) {
  Case made;
  for (int k = 0; k < 40; ++k) {
    Step step;
    for (int reads = random() % 3; reads > 0 && !made.buffers.empty(); --reads) {
      const auto id = static_cast<BufferId>(random() % made.buffers.size());
      if (std::ranges::find(step.reads, id) == step.reads.end()) step.reads.push_back(id);
    }
    for (int writes = 1 + random() % 2; writes > 0; --writes) {
      step.writes.push_back(static_cast<BufferId>(made.buffers.size()));
      const Size count = static_cast<int64_t>(random() % 900);
      made.buffers.push_back({.count = random() % 2 ? count * batch : count});
    }
    if (k % 4 == 0) step.joined = static_cast<int>(random() % 3);
    made.segment.steps.push_back(step);
  }
  return made;
}

TEST(Arena, BuffersThatLiveAtOnceNeverOverlap) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const Case made = random_case(random, Size::symbol(0, "batch"));
    const Bindings sizes{trial % 5};
    std::map<BufferId, std::pair<size_t, size_t>> lives;
    for (size_t k = 0, head = 0; k < made.segment.steps.size(); ++k) {
      // A joined step may run in the place of the first of its run.
      if (k > head + made.segment.steps[head].joined) head = k;
      for (const BufferId id : made.segment.steps[k].writes) lives[id] = {head, k};
      for (const BufferId id : made.segment.steps[k].reads) lives[id].second = k;
    }

    const Arena arena = plan_arena(made.segment, made.buffers, sizes);
    ASSERT_EQ(arena.slots.size(), made.buffers.size());
    const auto end = [&](const Arena::Slot& slot) {
      return slot.offset + made.buffers[slot.buffer].bytes().evaluate(sizes);
    };
    for (const Arena::Slot& a : arena.slots) {
      ASSERT_LE(end(a), arena.bytes);
      ASSERT_EQ(a.offset % kArenaAlignment, 0);
      for (const Arena::Slot& b : arena.slots) {
        const bool at_once = lives[a.buffer].first <= lives[b.buffer].second &&
                             lives[b.buffer].first <= lives[a.buffer].second;
        const bool overlap = std::max(a.offset, b.offset) < std::min(end(a), end(b));
        ASSERT_FALSE(a.buffer != b.buffer && at_once && overlap);
      }
    }
  }
}

TEST(Arena, AChainNeedsRoomForTwo) {
  Case chain;
  for (BufferId id = 0; id < 10; ++id) {
    chain.buffers.push_back({.count = 1024});
    Step step{.writes = {id}};
    if (id > 0) step.reads = {id - 1};
    chain.segment.steps.push_back(step);
  }
  EXPECT_EQ(plan_arena(chain.segment, chain.buffers, {}).bytes, 2 * 4096);
}

}  // namespace
}  // namespace plumb::plan
