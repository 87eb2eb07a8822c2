#include "backend/cpu/memory.h"

#include <gtest/gtest.h>

#include <cstring>
#include <vector>

namespace plumb::backend::cpu {
namespace {

TEST(Slabs, GiveAlignedBlocksThatStayApartAndOutliveTheOthers) {
  constexpr size_t kBytes = 1'500'001;
  std::vector<Memory> blocks;
  {
    Slabs slabs;
    EXPECT_EQ(slabs.take(kBytes), nullptr) << "a small model gets no huge page";
    for (int k = 0; k < 20; ++k) {
      if (const Memory block = slabs.take(kBytes)) {
        std::memset(block.get(), static_cast<int>(blocks.size()), kBytes);
        blocks.push_back(block);
      }
    }
  }
  ASSERT_GE(blocks.size(), 18);
  for (size_t k = 0; k < blocks.size(); ++k) {
    const auto* bytes = static_cast<const uint8_t*>(blocks[k].get());
    EXPECT_EQ(reinterpret_cast<uintptr_t>(bytes) % 256, 0);
    EXPECT_EQ(bytes[0], k);
    EXPECT_EQ(bytes[kBytes - 1], k);
    blocks[k].reset();
  }
}

}  // namespace
}  // namespace plumb::backend::cpu
