#include <fmt/core.h>

#include "backend/codegen/emulator.h"
#include "backend/cuda/hopper/emulate.h"
#include "backend/cuda/workbench.h"
#include "cases.h"

namespace plumb::backend::cuda::mma {
namespace {

using testing::Emulator;

/// Runs every `stride`th tactic of the cases, which take turns at the three kinds of pipeline.
void check_on_the_host(size_t stride) {
  constexpr std::array kKinds{86, 75, 120};
  std::vector<Case> cases = small_cases();
  std::vector<std::pair<const Case*, std::unique_ptr<KernelTactic>>> runs;
  std::vector<std::shared_ptr<const Source>> sources;
  size_t seen = 0;
  for (size_t n = 0; n < cases.size(); ++n) {
    Case& c = cases[n] = on(kKinds[(n + stride) % kKinds.size()], cases[n]);
    if (lacks_instruction(c)) c = on(89, c);
    for (auto& tactic : c.usable_tactics()) {
      if (seen++ % stride != 0) continue;
      const Launches launches = tactic->bind(c.sizes).value();
      for (const KernelLaunch& launch : launches.kernels) sources.push_back(launch.source);
      runs.emplace_back(&c, std::move(tactic));
    }
  }
  ASSERT_GE(runs.size(), cases.size());
  const Emulator emulator(sources);
  bool backwards = false;
  for (const auto& [c, tactic] : runs) {
    SCOPED_TRACE(fmt::format("{} with {} on sm_{}", c->name, tactic->name(), c->gpu.architecture));
    backwards = !backwards;
    hopper::expect_exact(hopper::emulate(emulator, *c, *tactic, backwards),
                         hopper::expected_outputs(*c));
  }
}

TEST(OnTheHost, GivesExactSums) { check_on_the_host(11); }
TEST(OnTheHost, DISABLED_DoesSoInEveryConfiguration) { check_on_the_host(1); }

class OnTheGpu : public ::testing::TestWithParam<std::tuple<int, Case>> {
 protected:
  static void check(size_t most) {
    const auto& [architecture, c] = GetParam();
    const std::optional<Gpu> gpu = gpu_at_hand(fmt::format("sm_{}", architecture));
    if (!gpu) GTEST_SKIP() << "there is no GPU that can run this architecture's code";
    Case here = on(architecture, c);
    here.gpu = *gpu;
    if (lacks_instruction(here)) GTEST_SKIP() << "this architecture has no fp8";
    hopper::check(here, most);
  }
};

TEST_P(OnTheGpu, GivesExactSumsAndTheSameBitsAgain) { check(3); }

// Minutes of compiling: run it with --gtest_also_run_disabled_tests after a change to the kernel.
TEST_P(OnTheGpu, DISABLED_DoesSoInEveryConfiguration) { check(SIZE_MAX); }

INSTANTIATE_TEST_SUITE_P(Mma, OnTheGpu,
                         ::testing::Combine(::testing::Values(75, 80, 89, 90, 100, 120),
                                            ::testing::ValuesIn(all_cases())),
                         [](const auto& info) {
                           return fmt::format("sm_{}_{}", std::get<0>(info.param),
                                              std::get<1>(info.param).name);
                         });

}  // namespace
}  // namespace plumb::backend::cuda::mma
