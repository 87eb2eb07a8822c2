#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "backend/cuda/codegen/codegen.h"
#include "backend/cuda/workbench.h"
#include "cases.h"
#include "core/text.h"

namespace plumb::backend::cuda::hopper {
namespace {

/// Elements after each result, which must stay NaNs.
constexpr int64_t kGuard = 2048;

Tensor typed(const std::vector<double>& values, DType type) {
  return Tensor({std::ssize(values)}, values).to(type);
}

/// Runs a case on the GPU, once for each of some of its tactics.
class Rig {
 public:
  /// With about `most` tactics, evenly spread over those that there are.
  Rig(const Case& c, size_t most) : case_(c) {
    for (plan::BufferId id = 0; id < std::ssize(c.buffers); ++id) {
      const plan::Buffer& buffer = c.buffers[id];
      if (buffer.role == plan::Buffer::Role::Result) {
        bench_.output(buffer.dtype, buffer.count + kGuard);
      } else if (buffer.role == plan::Buffer::Role::Constant) {
        bench_.constant(typed(c.values(id), buffer.dtype));
      } else {
        bench_.input(typed(c.values(id), buffer.dtype));
      }
    }
    const KernelTactics usable = c.usable_tactics();
    const size_t stride = usable.size() <= most ? 1 : usable.size() / most | 1;
    for (size_t i = 0; i < usable.size(); i += stride) add_step(usable[i]->name());
    bench_.bind(c.sizes);
  }

  const std::vector<std::string>& tactics() const { return names_; }

  void replace(plan::BufferId id, const std::vector<double>& values) {
    bench_.replace(id, typed(values, case_.buffers[id].dtype));
  }

  std::map<plan::BufferId, std::vector<double>> run(int index) {
    EXPECT_EQ(bench_.launch->tactic(index), names_[index]);
    for (const plan::BufferId id : case_.step.writes) bench_.replace(id);
    bench_.launch->run({bench_.addresses, bench_.workspace.get()}, index, index + 1);
    std::map<plan::BufferId, std::vector<double>> results;
    for (const plan::BufferId id : case_.step.writes) {
      std::vector<double>& values = results[id] = bench_.read(id);
      const auto guard = values.end() - kGuard;
      EXPECT_TRUE(std::all_of(guard, values.end(), [](double x) { return std::isnan(x); }))
          << "buffer " << id << " was written past its end";
      values.erase(guard, values.end());
    }
    return results;
  }

 private:
  void add_step(const std::string& name) {
    plan::Step step = case_.step;
    step.id = static_cast<int>(names_.size());
    step.disabled_tactics = {"cublas*", "cudnn*"};
    for (const auto& tactic : codegen::tactics({case_.step, case_.buffers, case_.gpu}))
      step.disabled_tactics.push_back(tactic->name());
    for (const auto& tactic : case_.tactics())
      if (tactic->name() != name) step.disabled_tactics.push_back(tactic->name());
    bench_.segment.steps.push_back(std::move(step));
    names_.push_back(name);
  }

  const Case& case_;
  Workbench bench_;
  std::vector<std::string> names_;
};

testing::AssertionResult agree(const std::vector<double>& got, const std::vector<double>& expected,
                               double relative) {
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!(std::abs(got[i] - expected[i]) <= relative * std::abs(expected[i])))
      return testing::AssertionFailure() << i << " is " << got[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

void check(const Case& c, size_t most) {
  std::map<plan::BufferId, std::vector<double>> expected;
  for (const plan::BufferId id : c.step.writes)
    expected[id] = doubles(typed(c.expected(id), c.buffers[id].dtype));
  // Sums are exact, so only statistics may differ at all. Those lose about an ulp of the mean.
  const std::map<plan::BufferId, double> tolerances{{kOutput, 0}, {kMean, 1e-6}, {kVariance, 2e-4}};
  Rig rig(c, most);
  for (int i = 0; i < std::ssize(rig.tactics()); ++i) {
    SCOPED_TRACE(rig.tactics()[i]);
    for (const auto& [id, values] : rig.run(i))
      EXPECT_TRUE(agree(values, expected[id], tolerances.at(id))) << "of buffer " << id;
  }

  // Now with sums that round, so that their order shows.
  std::vector<double> rough = c.values(kA);
  for (size_t i = 0; i < rough.size(); ++i) rough[i] *= std::exp(-static_cast<double>(i % 11));
  rig.replace(kA, rough);
  for (int i = 0; i < std::ssize(rig.tactics()); ++i)
    EXPECT_TRUE(rig.run(i) == rig.run(i)) << rig.tactics()[i] << " gave other bits the next time";
}

class OnTheGpu : public testing::TestWithParam<Case> {
  void SetUp() override {
    REQUIRE_GPU();
    if (!glob_match("NVIDIA *H?00*", open_cuda(0, nullptr)->name()))
      GTEST_SKIP() << "not a Hopper GPU";
  }
};

TEST_P(OnTheGpu, GivesExactSumsAndTheSameBitsAgain) { check(GetParam(), 16); }

// Minutes of compiling: run it with --gtest_also_run_disabled_tests after a change to the kernel.
TEST_P(OnTheGpu, DISABLED_DoesSoInEveryConfiguration) { check(GetParam(), SIZE_MAX); }

INSTANTIATE_TEST_SUITE_P(Hopper, OnTheGpu, testing::ValuesIn(ragged_cases()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace plumb::backend::cuda::hopper
