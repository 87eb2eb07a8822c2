#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "accuracy/check/sweep.h"
#include "accuracy/explain/cure.h"
#include "accuracy/search/forecast.h"
#include "accuracy/verdict/compare.h"
#include "accuracy/verdict/imitation.h"

namespace plumb::accuracy {
namespace {

using Names = std::vector<std::string>;

bool has(const Names& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

TEST(Bisect, FindsAnyOneOfManySwitchesInFewTrials) {
  Names switches;
  for (int i = 0; i < 100; ++i) switches.push_back(std::to_string(i));
  for (const std::string& culprit : switches) {
    int trials = 0;
    EXPECT_EQ(
        bisect_switches(switches, [&](const Names& off) { return ++trials, has(off, culprit); }),
        culprit);
    EXPECT_LE(trials, 9);
  }
}

TEST(Bisect, BlamesNoSwitchWhereItTakesTwoOrNoneHelps) {
  EXPECT_FALSE(bisect_switches({"a", "b", "c"},
                               [](const Names& off) { return has(off, "a") && has(off, "c"); }));
  EXPECT_FALSE(bisect_switches({"a", "b", "c"}, [](const Names&) { return false; }));
}

TEST(Sweep, TakesEveryCornerOfThreeSizes) {
  const auto points = sweep_sizes({{"a", 1, 2, 8}, {"b", 3, 5, 9}, {"c", 0, 4, 7}});
  for (const int64_t a : {1, 8}) {
    for (const int64_t b : {3, 9}) {
      for (const int64_t c : {0, 7}) EXPECT_EQ(std::ranges::count(points, Sizes{a, b, c}), 1);
    }
  }
}

TEST(Forecast, LeavesRoomWhereFewInputsDiffer) {
  const Errors trial{{1e-4, 1e-4}};
  EXPECT_NEAR(Forecast(std::vector{1e-3, 1e-3, 1e-3}).on_others(trial), 1e-4, 1e-12);
  // The logarithms have a deviation of 0.3, and Student's t for two degrees of freedom is 2.92.
  const std::vector three{1e-3 * std::exp(-0.3), 1e-3, 1e-3 * std::exp(0.3)};
  const double bound = 1e-4 * std::exp(2.92 * 0.3 * std::sqrt(4.0 / 3));
  EXPECT_NEAR(Forecast(three).on_others(trial), bound, 0.02 * bound);
  std::vector<double> thirty;
  for (int k = 0; k < 10; ++k) thirty.insert(thirty.end(), three.begin(), three.end());
  EXPECT_LT(Forecast(thirty).on_others(trial), 0.6 * bound);
}

TEST(Forecast, AnEasyInputAsksForNoRoom) {
  EXPECT_NEAR(Forecast(std::vector{1e-3, 1e-3, 1e-9}).on_others({{1e-4, 1e-4}}), 1e-4, 1e-12);
}

TEST(Compare, TellsApartIntegersThatAreOneFloat) {
  constexpr int64_t kLarge = int64_t{1} << 60;
  EXPECT_EQ(compare(Tensor::scalar(kLarge + 1), Tensor::scalar(kLarge)).unequal_count, 1);
}

TEST(Compare, DoesNotOverflowOnHugeValues) {
  EXPECT_DOUBLE_EQ(compare(Tensor::scalar(1.5e300), Tensor::scalar(1e300)).l2_error, 0.5);
}

TEST(Imitation, FirstRoundsToEvenAndKeepsTheRange) {
  const model::Model empty;
  const Imitation imitation(empty, {}, RoundingModel(empty, {.precision = Precision::FP16}));
  const Tensor values({4}, std::vector<double>{2049, 2051, 2049 * 0x1p100, 2049.5 * 0x1p-100});
  const Tensor rounded = imitation.round({{}, {}, "x", DType::F32, true}, values, {});
  EXPECT_TRUE(std::ranges::equal(rounded.values<double>(),
                                 std::vector<double>{2048, 2052, 2048 * 0x1p100, 2050 * 0x1p-100}));
}

}  // namespace
}  // namespace plumb::accuracy
