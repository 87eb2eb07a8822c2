#include "backend/cuda/workbench.h"
#include "rig.h"

namespace plumb::backend::cuda::hopper {
namespace {

class OnTheGpu : public testing::TestWithParam<Case> {
  void SetUp() override {
    REQUIRE_GPU();
    if (gpu_at_hand().value().architecture != 90) GTEST_SKIP() << "not a Hopper GPU";
  }
};

TEST_P(OnTheGpu, GivesExactSumsAndTheSameBitsAgain) { check(GetParam(), 16); }

// Minutes of compiling: run it with --gtest_also_run_disabled_tests after a change to the kernel.
TEST_P(OnTheGpu, DISABLED_DoesSoInEveryConfiguration) { check(GetParam(), SIZE_MAX); }

INSTANTIATE_TEST_SUITE_P(Hopper, OnTheGpu, testing::ValuesIn(ragged_cases()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Prologues, OnTheGpu, testing::ValuesIn(ragged_cases_with_prologues()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace plumb::backend::cuda::hopper
