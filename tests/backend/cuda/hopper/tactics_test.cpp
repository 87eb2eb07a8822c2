#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "backend/cuda/nvrtc.h"
#include "cases.h"
#include "core/text.h"

namespace plumb::backend::cuda::hopper {
namespace {

using Role = plan::Buffer::Role;

Case product_of(const Size& rows, int64_t channels, int64_t columns, Bindings sizes = {}) {
  return matmul_case("product", {.a = dense({rows, channels}),
                                 .b = dense({channels, columns}),
                                 .constant_b = channels * columns < 1 << 20,
                                 .sizes = std::move(sizes)});
}

std::string likeliest(const Case& c) {
  const KernelTactics all = c.tactics();
  const auto estimate = [&](const auto& tactic) { return tactic->estimate(c.sizes); };
  return (*std::ranges::min_element(all, {}, estimate))->name();
}

/// The rules of cuTensorMapEncodeTiled and cuTensorMapEncodeIm2col.
void expect_encodable(const TensorMap& map) {
  ASSERT_EQ(map.byte_strides.size() + 1, map.dims.size());
  ASSERT_EQ(map.element_strides.size(), map.dims.size());
  const bool im2col = !map.lower_corner.empty();
  EXPECT_EQ(map.box.size(), im2col ? 2 : map.dims.size());
  EXPECT_EQ(map.base.byte_offset % 16, 0);
  for (const int64_t extent : map.dims) EXPECT_GT(extent, 0);
  for (const int64_t stride : map.byte_strides) EXPECT_TRUE(stride > 0 && stride % 16 == 0);
  for (const int64_t extent : map.box) EXPECT_TRUE(extent > 0 && extent <= 256);
  const int64_t row_bytes = map.box[0] * static_cast<int64_t>(byte_size(map.dtype));
  EXPECT_EQ(row_bytes % 16, 0);
  EXPECT_TRUE(map.swizzle_bytes == 0 || map.swizzle_bytes == row_bytes);
}

TEST(Tactics, NoneForOtherGpus) {
  for (const int architecture : {80, 89, 100}) {
    Case c = product_of(64, 64, 64);
    c.gpu.architecture = architecture;
    EXPECT_TRUE(c.tactics().empty());
  }
}

TEST(Tactics, NoneForFp32) {
  EXPECT_TRUE(matmul_case("", {.a = dense({64, 64}), .b = dense({64, 64}), .dtype = DType::F32})
                  .tactics()
                  .empty());
}

TEST(Tactics, NoneForWindowsThatTheCopyEngineCannotFollow) {
  EXPECT_TRUE(conv_case("", {{1, 32, 32, 3}, 8, square_window(3, 1, 1)}).tactics().empty());
  EXPECT_TRUE(conv_case("", {{1, 32, 32, 8}, 8, square_window(3, 9, 1)}).tactics().empty());
  EXPECT_TRUE(conv_case("", {{1, 32, 32, 8}, 8, square_window(3, 1, 200)}).tactics().empty());
}

TEST(Tactics, DeclineSizesThatLeaveRowsUnaligned) {
  const Size channels = Size::symbol(0, "k", {0, 4096});
  Case c = matmul_case("", {dense({64, channels}), dense({channels, 64}), false});
  c.sizes = {72};
  EXPECT_FALSE(c.usable_tactics().empty());
  c.sizes = {70};
  EXPECT_TRUE(c.usable_tactics().empty());
  for (const auto& tactic : c.tactics()) EXPECT_TRUE(std::isinf(tactic->estimate(c.sizes)));
}

TEST(Tactics, LaunchNothingForNoRows) {
  const Case c = product_of(Size::symbol(0, "m"), 64, 64, {0});
  ASSERT_FALSE(c.tactics().empty());
  for (const auto& tactic : c.tactics()) EXPECT_TRUE(tactic->bind(c.sizes).value().kernels.empty());
}

TEST(Tactics, DeclineMoreRowsThanTheyCanCount) {
  EXPECT_TRUE(product_of(Size::symbol(0, "m"), 8, 8, {int64_t{1} << 31}).usable_tactics().empty());
}

TEST(Tactics, KeepOneSourceForAllSizes) {
  const Case c = product_of(Size::symbol(0, "m"), 64, 64);
  const KernelTactics all = c.tactics();
  EXPECT_EQ(all[0]->bind({5})->kernels[0].source, all[0]->bind({70000})->kernels[0].source);
}

TEST(Estimates, SplitALongSumOfFewTiles) {
  EXPECT_PRED2(glob_match, "*-split*", likeliest(product_of(16, 8192, 256)));
  EXPECT_FALSE(glob_match("*-split*", likeliest(product_of(8192, 1024, 4096))));
}

TEST(Estimates, LoadAnImageOfFewChannelsOnceForAllTaps) {
  EXPECT_PRED2(glob_match, "wgmma-patch-*",
               likeliest(conv_case("", {{8, 256, 256, 8}, 32, square_window(7, 1, 3)})));
}

// The more threads a block has, the fewer registers each starts with.
TEST(Tactics, CompileAtTheirWidestForEachNumberOfThreads) {
  if (!has_nvrtc()) GTEST_SKIP() << "NVRTC is not installed";
  const Case c = with_prologue(Beginning::ChannelNorm,
                               conv_case("", {{1, 32, 32, 64}, 768, square_window(1, 1, 0)}));
  std::map<int, std::pair<int, std::shared_ptr<const Source>>> widest;
  for (const auto& tactic : c.usable_tactics()) {
    if (!tactic->applies_prologue()) continue;
    const KernelLaunch launch = tactic->bind(c.sizes)->kernels[0];
    const int columns = std::stoi(tactic->name().substr(tactic->name().find('x') + 1));
    auto& known = widest[launch.block[0]];
    if (columns > known.first) known = {columns, launch.source};
  }
  EXPECT_GT(widest.size(), 3);
  for (const auto& [threads, found] : widest) EXPECT_FALSE(compile(*found.second, 90).empty());
}

class EveryCase : public testing::TestWithParam<Case> {};

TEST_P(EveryCase, HasTacticsWithNamesOfTheirOwn) {
  std::set<std::string> names;
  for (const auto& tactic : GetParam().tactics())
    EXPECT_TRUE(names.insert(tactic->name()).second) << tactic->name();
  EXPECT_FALSE(GetParam().usable_tactics().empty());
}

TEST_P(EveryCase, LaunchesWithinTheLimitsOfTheHardware) {
  const Case& c = GetParam();
  for (const auto& tactic : c.usable_tactics()) {
    SCOPED_TRACE(tactic->name());
    const KernelLaunch launch = tactic->bind(c.sizes)->kernels.at(0);
    EXPECT_LE(launch.shared_bytes, c.gpu.shared_bytes);
    EXPECT_LE(launch.cluster[0], 8);
    EXPECT_EQ(launch.grid[0] % launch.cluster[0], 0);
    EXPECT_TRUE(std::isfinite(tactic->estimate(c.sizes)));
    for (const Argument& argument : launch.arguments)
      if (const auto* map = std::get_if<TensorMap>(&argument)) expect_encodable(*map);
  }
}

TEST_P(EveryCase, PacksEachWeightOnceForEachRowOfAFold) {
  const Case& c = GetParam();
  if (c.buffers[kB].role != Role::Constant) {
    EXPECT_TRUE(c.tactics()[0]->packed().empty());
    return;
  }
  const Tensor weights = c.buffers[kB].constant.read(c.buffers[kB].dtype);
  const auto total_size = [](const Tensor& tensor) {
    const Tensor wide = tensor.to(DType::F32);
    double sum = 0;
    for (const float value : wide.values<float>()) sum += std::abs(value);
    return sum;
  };
  const double once = total_size(weights);
  std::set<std::string> forms;
  for (const auto& tactic : c.tactics()) {
    const PackedConstant packed = tactic->packed().at(0);
    if (!forms.insert(packed.form).second) continue;
    const int copies = glob_match("*-fold4*", tactic->name()) ? 4 : 1;
    EXPECT_EQ(total_size(packed.pack(weights)), copies * once) << tactic->name();
  }
}

// Each case takes its tactic from another part of the list, so that they differ in kind.
TEST_P(EveryCase, CompilesWithItsProductsLeftAsynchronous) {
  if (!has_nvrtc()) GTEST_SKIP() << "NVRTC is not installed";
  const Case& c = GetParam();
  const KernelTactics all = c.usable_tactics();
  const auto& tactic = all[c.name.size() * 7 % 16 * all.size() / 16];
  std::string report;
  EXPECT_FALSE(compile(*tactic->bind(c.sizes)->kernels[0].source, 90, &report).empty());
  EXPECT_EQ(report.find("Performance Loss"), std::string::npos) << tactic->name() << report;
  EXPECT_EQ(report.find("warning"), std::string::npos) << tactic->name() << report;
}

INSTANTIATE_TEST_SUITE_P(Hopper, EveryCase, testing::ValuesIn(ragged_cases()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace plumb::backend::cuda::hopper
