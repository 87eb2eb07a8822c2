#include "backend/cuda/weight_only/weight_only.h"

#include <algorithm>

#include "backend/architectures.h"
#include "backend/cuda/hopper/emulate.h"
#include "backend/cuda/nvrtc.h"
#include "core/text.h"

namespace plumb::backend::cuda::weight_only {
namespace {

using hopper::Case;
using enum DType;
using enum hopper::Ending;

Case packed(std::string name, const hopper::PackedOptions& options, int architecture = 86) {
  Case c = hopper::packed_case(std::move(name), options);
  c.family = tactics;
  c.gpu.architecture = architecture;
  c.gpu.shared_bytes = nearest_architecture(architecture).shared_bytes;
  return c;
}

/// Each type of code with each type of activation, ragged in rows, columns and units.
std::vector<Case> cases() {
  const Size rows = Size::symbol(0, "rows", {0, 1 << 14});
  return {packed("int4_one_row", {1, 1184, 70, 32}),
          packed("int4_short_blocks", {rows, 208, 45, 16, I4, true, ResidualAndRelu, BF16, {37}}),
          packed("int4_fp32", {9, 384, 33, 128, I4, true, TransposedStore, F32}),
          packed("int8_whole_columns", {rows, 176, 136, 176, I8, true, ResidualAndRelu, F16, {19}}),
          packed("int8_bf16", {3, 576, 31, 64, I8, false, Nothing, BF16}),
          packed("int8_fp32", {33, 96, 72, 48, I8, false, Nothing, F32}),
          packed("int4_many_rows", {rows, 2208, 300, 32, I4, true, ResidualAndRelu, F16, {141}})};
}

std::string likeliest(const Case& c) {
  const KernelTactics all = c.usable_tactics();
  const auto estimate = [&](const auto& tactic) { return tactic->estimate(c.sizes); };
  return (*std::ranges::min_element(all, {}, estimate))->name();
}

TEST(Estimates, ExpandTheWeightsOnlyForManyRows) {
  Case c = packed("", {Size::symbol(0, "rows"), 1024, 4096, 32}, 90);
  c.sizes = {2};
  EXPECT_PRED2(glob_match, "packed-8x*", likeliest(c));
  c.sizes = {256};
  EXPECT_PRED2(glob_match, "packed-wgmma-*", likeliest(c));
  c.sizes = {1 << 16};
  EXPECT_PRED2(glob_match, "expand+wgmma-*", likeliest(c));
}

TEST(Tactics, AllKeepInt4WeightsInFourBitsAndAHalfForEachBlock) {
  const Case c = packed("", {64, 256, 64, 32}, 90);
  for (const auto& tactic : c.usable_tactics()) {
    size_t bytes = 0;
    for (const PackedConstant& form : tactic->packed()) {
      const plan::Buffer& buffer = c.buffers[form.from];
      bytes += form.pack(buffer.constant.read(buffer.dtype)).byte_count();
    }
    EXPECT_EQ(bytes, 64 * (256 / 2 + 256 / 32 * 2 + sizeof(float))) << tactic->name();
  }
}

TEST(Tactics, LaunchNothingForNoRows) {
  const Case c = packed("", {Size::symbol(0, "rows"), 64, 64, 32});
  for (const auto& tactic : c.tactics())
    EXPECT_TRUE(tactic->bind({0}).value().kernels.empty()) << tactic->name();
}

TEST(Tactics, CompileForTheOldestGpuAndForHopper) {
  if (!has_nvrtc()) GTEST_SKIP() << "NVRTC is not installed";
  for (const auto& [architecture, type] : {std::pair{75, F16}, {75, F32}, {90, BF16}}) {
    const Case c = packed("", {8, 64, 64, 32, I4, true, Nothing, type}, architecture);
    const Launches launches = c.usable_tactics().at(0)->bind({}).value();
    std::string report;
    EXPECT_FALSE(compile(*launches.kernels.at(0).source, architecture, &report).empty());
    EXPECT_EQ(report.find("warning"), std::string::npos) << report;
  }
}

TEST(Tactics, LeaveHoppersProductsAsynchronous) {
  if (!has_nvrtc()) GTEST_SKIP() << "NVRTC is not installed";
  const Case c = packed("", {100, 1024, 256, 32, I4, true, ResidualAndRelu}, 90);
  const KernelTactics all = c.usable_tactics();
  const auto tactic = std::ranges::find(all, "packed-wgmma-128x256", &KernelTactic::name);
  ASSERT_NE(tactic, all.end());
  const Launches launches = (*tactic)->bind({}).value();
  for (const KernelLaunch& launch : launches.kernels) {
    std::string report;
    compile(*launch.source, 90, &report);
    EXPECT_EQ(report.find("serialized"), std::string::npos) << report;
    EXPECT_NE(report.find(" 0 bytes spill stores"), std::string::npos) << report;
  }
}

TEST(OnTheHost, GivesExactSums) {
  constexpr size_t kStride = 11;
  const std::vector<Case> all = cases();
  std::vector<std::pair<const Case*, std::unique_ptr<KernelTactic>>> runs;
  std::vector<std::shared_ptr<const Source>> sources;
  for (size_t n = 0; n < all.size(); ++n) {
    KernelTactics usable = all[n].usable_tactics();
    for (size_t i = 2 * n % kStride; i < std::min(usable.size(), 2 * kStride); i += kStride) {
      const Launches launches = usable[i]->bind(all[n].sizes).value();
      for (const KernelLaunch& launch : launches.kernels) sources.push_back(launch.source);
      runs.emplace_back(&all[n], std::move(usable[i]));
    }
  }
  ASSERT_GE(runs.size(), all.size());
  const testing::Emulator emulator(sources);
  for (const auto& [c, tactic] : runs) {
    SCOPED_TRACE(c->name + " with " + tactic->name());
    hopper::expect_exact(hopper::emulate(emulator, *c, *tactic, false),
                         hopper::expected_outputs(*c));
  }
}

class OnTheGpu : public ::testing::TestWithParam<Case> {
 protected:
  static void check(size_t most) {
    REQUIRE_GPU();
    Case c = GetParam();
    c.gpu = gpu_at_hand().value();
    hopper::check(c, most);
  }
};

TEST_P(OnTheGpu, GivesExactSumsAndTheSameBitsAgain) { check(12); }
TEST_P(OnTheGpu, DISABLED_DoesSoInEveryConfiguration) { check(SIZE_MAX); }

INSTANTIATE_TEST_SUITE_P(WeightOnly, OnTheGpu, ::testing::ValuesIn(cases()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace plumb::backend::cuda::weight_only
