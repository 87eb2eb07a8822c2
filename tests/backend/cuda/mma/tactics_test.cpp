#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "backend/architectures.h"
#include "backend/cuda/nvrtc.h"
#include "cases.h"
#include "core/text.h"

namespace plumb::backend::cuda::mma {
namespace {

using hopper::dense;
using hopper::square_window;

Case product_of(const Size& rows, int64_t channels, int64_t columns, DType dtype = DType::F16,
                int architecture = 86) {
  return on(architecture, hopper::matmul_case("product", {.a = dense({rows, channels}),
                                                          .b = dense({channels, columns}),
                                                          .constant_b = false,
                                                          .dtype = dtype}));
}

std::string likeliest(const Case& c) {
  const KernelTactics all = c.tactics();
  const auto estimate = [&](const auto& tactic) { return tactic->estimate(c.sizes); };
  return (*std::ranges::min_element(all, {}, estimate))->name();
}

bool all_match(const Case& c, std::string_view glob) {
  const KernelTactics all = c.tactics();
  return !all.empty() && std::ranges::all_of(all, [&](const auto& tactic) {
    return glob_match(glob, tactic->name());
  });
}

TEST(Tactics, RoundFp32ToTf32OnlyIfThatIsAllowed) {
  Case c = product_of(64, 64, 64, DType::F32);
  EXPECT_TRUE(all_match(c, "fma-*"));
  std::get<plan::MatMul>(c.step.work).tf32 = true;
  EXPECT_TRUE(all_match(c, "mma-*"));
  EXPECT_TRUE(all_match(on(75, c), "fma-*"));
}

TEST(Tactics, MultiplyBf16InFp32OnTuring) {
  EXPECT_TRUE(all_match(product_of(64, 64, 64, DType::BF16, 75), "fma-*"));
  EXPECT_TRUE(all_match(product_of(64, 64, 64, DType::BF16, 80), "mma-*"));
}

TEST(Tactics, NoneForFloat64) { EXPECT_TRUE(product_of(64, 64, 64, DType::F64).tactics().empty()); }

TEST(Tactics, DeclineSizesThatLeaveRowsUnaligned) {
  const Size channels = Size::symbol(0, "k", {0, 4096});
  Case c = on(86, hopper::matmul_case("", {dense({64, channels}), dense({channels, 64}), false}));
  c.sizes = {72};
  EXPECT_FALSE(c.usable_tactics().empty());
  for (const int64_t refused : {70, 0}) {
    c.sizes = {refused};
    EXPECT_TRUE(c.usable_tactics().empty());
    for (const auto& tactic : c.tactics()) EXPECT_TRUE(std::isinf(tactic->estimate(c.sizes)));
  }
}

TEST(Tactics, LaunchNothingForNoRows) {
  const Case c = product_of(Size::symbol(0, "m"), 64, 64);
  ASSERT_FALSE(c.tactics().empty());
  for (const auto& tactic : c.tactics()) EXPECT_TRUE(tactic->bind({0}).value().kernels.empty());
}

TEST(Tactics, DeclineMoreRowsThanTheyCanCount) {
  for (const auto& tactic : product_of(Size::symbol(0, "m"), 8, 8).tactics())
    EXPECT_FALSE(tactic->bind({int64_t{1} << 31}));
}

TEST(Tactics, KeepOneSourceForAllSizes) {
  const Case c = product_of(Size::symbol(0, "m"), 64, 64);
  const KernelTactics all = c.tactics();
  EXPECT_EQ(all[0]->bind({5})->kernels[0].source, all[0]->bind({70000})->kernels[0].source);
}

TEST(Estimates, SplitALongSumOfFewTiles) {
  EXPECT_PRED2(glob_match, "*-split", likeliest(product_of(16, 8192, 256)));
  EXPECT_FALSE(glob_match("*-split", likeliest(product_of(8192, 1024, 4096))));
}

TEST(Estimates, SplitOnlyWhereMultiprocessorsWouldBeIdle) {
  Case c = product_of(128, 8192, 256);
  EXPECT_PRED2(glob_match, "*-split", likeliest(c));
  c.gpu.multiprocessors = 1;
  EXPECT_FALSE(glob_match("*-split", likeliest(c)));
}

TEST(Estimates, LoadAnImageOfFewChannelsOnceForAllTaps) {
  const Case c = hopper::conv_case("", {{8, 256, 256, 8}, 32, square_window(7, 1, 3)});
  EXPECT_PRED2(glob_match, "mma-patch-*", likeliest(on(86, c)));
}

TEST(EveryArchitecture, HasTacticsForEachCaseThatFitItsSharedMemory) {
  for (const Architecture& architecture : kArchitectures) {
    for (const Case& general : all_cases()) {
      const Case c = on(architecture.number, general);
      SCOPED_TRACE(fmt::format("{} on sm_{}", c.name, architecture.number));
      std::set<std::string> names;
      for (const auto& tactic : c.usable_tactics()) {
        EXPECT_TRUE(names.insert(tactic->name()).second) << tactic->name();
        EXPECT_LE(tactic->bind(c.sizes)->kernels.at(0).shared_bytes, architecture.shared_bytes);
        EXPECT_TRUE(std::isfinite(tactic->estimate(c.sizes))) << tactic->name();
      }
      EXPECT_EQ(names.empty(), lacks_instruction(c));
    }
  }
}

/// Compiles every `stride`th tactic of the cases, over all the architectures that NVRTC knows.
void expect_to_compile(size_t stride) {
  if (!has_nvrtc()) GTEST_SKIP() << "NVRTC is not installed";
  const bool knows_blackwell = std::stod(describe_nvrtc()) >= 12.8;
  size_t seen = 0;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.number >= 100 && !knows_blackwell) continue;
    for (const Case& general : small_cases()) {
      const Case c = on(architecture.number, general);
      for (const auto& tactic : c.tactics()) {
        const auto launches = seen++ % stride == 0 ? tactic->bind(c.sizes) : std::nullopt;
        if (!launches) continue;
        std::string report;
        EXPECT_FALSE(compile(*launches->kernels[0].source, architecture.number, &report).empty());
        EXPECT_EQ(report.find("warning"), std::string::npos) << tactic->name() << report;
      }
    }
  }
}

TEST(EveryArchitecture, CompilesASampleOfTactics) { expect_to_compile(499); }
TEST(EveryArchitecture, DISABLED_CompilesEveryTactic) { expect_to_compile(1); }

TEST(Turing, CompilesAProductOfEachType) {
  if (!has_nvrtc()) GTEST_SKIP() << "NVRTC is not installed";
  std::set<DType> seen;
  for (const Case& general : small_cases()) {
    const Case c = on(75, general);
    if (lacks_instruction(c) || !seen.insert(c.step.precision).second) continue;
    EXPECT_FALSE(compile(*c.usable_tactics().back()->bind(c.sizes)->kernels[0].source, 75).empty());
  }
}

TEST(AnotherGpusCode, IsHeldToThatGpusInstructions) {
  if (!has_nvrtc()) GTEST_SKIP() << "NVRTC is not installed";
  const Source source{"k", R"(extern "C" __global__ void k() { asm("griddepcontrol.wait;"); })"};
  EXPECT_FALSE(compile(source, 90).empty());
  EXPECT_THROW(compile(source, 86, nullptr, 90), InternalError);
}

}  // namespace
}  // namespace plumb::backend::cuda::mma
