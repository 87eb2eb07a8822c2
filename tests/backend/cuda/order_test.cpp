#include "backend/cuda/device/order.h"

#include <gtest/gtest.h>

#include <bitset>
#include <random>

namespace plumb::backend::cuda {
namespace {

using Waits = std::vector<std::vector<int>>;

Extent slot(uintptr_t index) { return {100 * index, 100}; }

TEST(Order, BranchesRunSideBySideAndJoin) {
  const std::vector<Footprint> steps = {{{slot(0)}, {slot(1)}},
                                        {{slot(1)}, {slot(2)}},
                                        {{slot(1)}, {slot(3)}},
                                        {{slot(1), slot(2), slot(3)}, {slot(4)}}};
  EXPECT_EQ(dependencies(steps), (Waits{{}, {0}, {0}, {2, 1}}));
}

TEST(Order, AStepThatReusesMemoryWaitsForItsLastReader) {
  const std::vector<Footprint> steps = {{{slot(0)}, {slot(1)}}, {{slot(5)}, {{99, 1}}}};
  EXPECT_EQ(dependencies(steps), (Waits{{}, {0}}));
}

TEST(Order, WritersOfOneBuffersRegionsRunSideBySide) {
  const Extent whole{100, 100, 7};
  const std::vector<Footprint> steps = {
      {{slot(0)}, {whole}}, {{slot(0)}, {whole}}, {{whole}, {slot(2)}}, {{}, {{100, 100, 8}}}};
  EXPECT_EQ(dependencies(steps), (Waits{{}, {}, {1, 0}, {2}}));
}

TEST(Order, ABufferThatMovesOntoAnotherIsNoticed) {
  const std::vector<Access> all = {{{0, 100, 0}, false}, {{100, 100, 1}, true}};
  EXPECT_FALSE(conflicts_with_another({{{50, 50, 2}, false}}, all));
  EXPECT_FALSE(conflicts_with_another({{{100, 150, 1}, true}}, all));
  EXPECT_TRUE(conflicts_with_another({{{50, 51, 2}, false}}, all));
  EXPECT_TRUE(conflicts_with_another({{{300, 9, 3}, true}, {{99, 1, 2}, true}}, all));
}

TEST(Order, EmptyBuffersConflictWithNothing) {
  const std::vector<Footprint> steps = {{{}, {slot(0)}}, {{}, {{50, 0}}}};
  EXPECT_EQ(dependencies(steps), (Waits{{}, {}}));
}

TEST(Order, EveryConflictIsOrderedHoweverFarApart) {
  constexpr int kSteps = 300;
  std::mt19937 random(3);
  for (const unsigned slots : {8, 100, 1000}) {
    std::vector<Footprint> steps;
    while (steps.size() < kSteps)
      steps.push_back({{slot(random() % slots)}, {slot(random() % slots)}});
    const Waits waits = dependencies(steps);
    std::vector<std::bitset<kSteps>> before(kSteps);
    for (int i = 0; i < kSteps; ++i) {
      for (const int earlier : waits[i]) before[i] |= std::bitset(before[earlier]).set(earlier);
      for (int j = 0; j < i; ++j) {
        const uintptr_t written = steps[i].writes[0].address;
        const bool conflict = written == steps[j].writes[0].address ||
                              written == steps[j].reads[0].address ||
                              steps[i].reads[0].address == steps[j].writes[0].address;
        ASSERT_TRUE(!conflict || before[i][j]) << j << " and " << i;
      }
    }
  }
}

}  // namespace
}  // namespace plumb::backend::cuda
