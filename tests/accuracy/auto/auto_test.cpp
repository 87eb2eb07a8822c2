#include <gtest/gtest.h>

#include <random>

#include "accuracy/auto/ladder.h"
#include "accuracy/auto/timing.h"
#include "accuracy/metric/statistics.h"

namespace plumb::accuracy {
namespace {

using quantization::Format;
using quantization::Mix;

TEST(Ladder, TakesTheCheapestSavingFirstAndNeverASlowerFormat) {
  const std::vector<Rung> ladder = make_ladder({
      {{Format::Int8, 1, 8}},
      {{Format::Int8, 2, 2}, {Format::Int4Weights, 3, 20}},
      {{Format::Int8, 0, 0}},
      {{Format::Int8, 4, 1}, {Format::Fp8, 3, 5}},
  });
  const std::optional<Format> floats;
  ASSERT_EQ(ladder.size(), 5U);
  EXPECT_EQ(ladder[0].mix, Mix(4));
  EXPECT_EQ(ladder[1].mix, (Mix{floats, floats, floats, Format::Int8}));
  EXPECT_EQ(ladder[2].mix, (Mix{floats, Format::Int8, floats, Format::Int8}));
  EXPECT_EQ(ladder[3].mix, (Mix{Format::Int8, Format::Int8, floats, Format::Int8}));
  EXPECT_EQ(ladder[4].mix, (Mix{Format::Int8, Format::Int4Weights, floats, Format::Int8}));
  EXPECT_EQ(ladder[4].saving, 8);
  EXPECT_EQ(ladder[4].damage, 29);
}

TEST(Timing, ALayerPaysForTheKernelsThatFeedIt) {
  const auto kernel = [](std::vector<std::string> sources, double milliseconds) {
    return KernelTime{{.sources = std::move(sources)}, milliseconds};
  };
  const std::vector<KernelTime> kernels{kernel({"quantize"}, 1), kernel({"q", "k", "bias"}, 2),
                                        kernel({"softmax"}, 4), kernel({"a", "b"}, 8),
                                        kernel({"norm"}, 16)};
  EXPECT_EQ(share_out_times(kernels, {{"q", "k"}, {"a"}, {"b"}, {"folded"}}),
            (std::vector<double>{3, 6, 22, 0}));
}

TEST(Statistics, TheBoundOfASymmetricSampleIsStudents) {
  // The quantiles are those of the tables, for 1 and for 4 degrees of freedom.
  EXPECT_NEAR(upper_bound_of_mean(std::vector<double>{0, 2}, 0.95), 1 + 6.314, 5e-3);
  EXPECT_NEAR(upper_bound_of_mean(std::vector<double>{1, 2, 3, 4, 5}, 0.99),
              3 + 3.747 * std::sqrt(0.5), 2e-3);
}

TEST(Statistics, TheBoundOfALeaningSampleHoldsAboutAsOftenAsItSays) {
  std::mt19937_64 bits(1);
  std::chi_squared_distribution<double> loss_with_mean_1(1);
  int held = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::vector<double> losses(50);
    for (double& loss : losses) loss = loss_with_mean_1(bits);
    held += upper_bound_of_mean(losses, 0.95) >= 1;
  }
  EXPECT_GE(held, 920);
  EXPECT_LE(held, 970);
}

}  // namespace
}  // namespace plumb::accuracy
