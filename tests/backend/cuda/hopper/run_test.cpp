#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "backend/backend.h"
#include "backend/cuda/codegen/codegen.h"
#include "cases.h"

namespace plumb::backend::cuda::hopper {
namespace {

constexpr size_t kGuardBytes = 4096;
constexpr char kPoison = '\xff';

/// Runs a case on the GPU, once for each of some of its tactics.
class Rig {
 public:
  /// With about `most` tactics, evenly spread over those that there are.
  Rig(const Case& c, size_t most) : case_(c) {
    const KernelTactics usable = c.usable_tactics();
    const size_t stride = usable.size() <= most ? 1 : usable.size() / most | 1;
    for (size_t i = 0; i < usable.size(); i += stride) add_step(usable[i]->name());
    const Unit unit{&c.buffers, &segment_};
    executable_ = std::move(device_->compile({&unit, 1}, c.sizes, {}).at(0));
    launch_ = executable_->bind(*queue_, c.sizes, {});
    workspace_ = device_->allocate(launch_->workspace_bytes());
    for (const plan::Buffer& buffer : c.buffers) {
      memory_.push_back(device_->allocate(buffer.bytes().evaluate(c.sizes) + kGuardBytes));
      addresses_.push_back(buffer.role == plan::Buffer::Role::Constant ? nullptr
                                                                       : memory_.back().get());
    }
    for (const plan::BufferId id : c.step.reads) upload(id, c.values(id));
  }

  const std::vector<std::string>& tactics() const { return names_; }

  void upload(plan::BufferId id, const std::vector<double>& values) {
    poison(id);
    const Tensor typed = Tensor({std::ssize(values)}, values).to(case_.buffers[id].dtype);
    queue_->upload(memory_[id].get(), typed.data(), typed.byte_count());
  }

  std::map<plan::BufferId, std::vector<double>> run(int index) {
    EXPECT_EQ(launch_->tactic(index), names_[index]);
    for (const plan::BufferId id : case_.step.writes) poison(id);
    launch_->run({addresses_, workspace_.get()}, index, index + 1);
    std::map<plan::BufferId, std::vector<double>> results;
    for (const plan::BufferId id : case_.step.writes) results[id] = download(id);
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
    segment_.steps.push_back(std::move(step));
    names_.push_back(name);
  }

  size_t bytes(plan::BufferId id) const { return case_.buffers[id].bytes().evaluate(case_.sizes); }

  void poison(plan::BufferId id) {
    const std::string filling(bytes(id) + kGuardBytes, kPoison);
    queue_->upload(memory_[id].get(), filling.data(), filling.size());
  }

  std::vector<double> download(plan::BufferId id) {
    std::string raw(bytes(id) + kGuardBytes, 0);
    queue_->download(raw.data(), memory_[id].get(), raw.size());
    queue_->synchronize();
    EXPECT_EQ(raw.find_first_not_of(kPoison, bytes(id)), std::string::npos) << "written past its end";
    const plan::Buffer& buffer = case_.buffers[id];
    const Tensor wide =
        Tensor::borrow(buffer.dtype, {buffer.count.evaluate(case_.sizes)}, raw.data()).to(DType::F64);
    return {wide.values<double>().begin(), wide.values<double>().end()};
  }

  const Case& case_;
  std::unique_ptr<Device> device_ = open_cuda(0, nullptr);
  std::unique_ptr<Queue> queue_ = device_->create_queue();
  plan::Segment segment_;
  std::vector<std::string> names_;
  std::unique_ptr<Executable> executable_;
  std::unique_ptr<Launch> launch_;
  Memory workspace_;
  std::vector<Memory> memory_;
  std::vector<void*> addresses_;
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
  for (const plan::BufferId id : c.step.writes) {
    const std::vector<double> exact = c.expected(id);
    const Tensor rounded = Tensor({std::ssize(exact)}, exact).to(c.buffers[id].dtype).to(DType::F64);
    expected[id].assign(rounded.values<double>().begin(), rounded.values<double>().end());
  }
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
  rig.upload(kA, rough);
  for (int i = 0; i < std::ssize(rig.tactics()); ++i)
    EXPECT_TRUE(rig.run(i) == rig.run(i)) << rig.tactics()[i] << " gave other bits the next time";
}

class OnTheGpu : public testing::TestWithParam<Case> {
  void SetUp() override {
    if (cuda_device_count() == 0) GTEST_SKIP() << "there is no GPU";
    if (!open_cuda(0, nullptr)->name().starts_with("NVIDIA H")) GTEST_SKIP() << "not a Hopper GPU";
  }
};

TEST_P(OnTheGpu, GivesExactSumsAndTheSameBitsAgain) { check(GetParam(), 16); }

// Minutes of compiling: run it with --gtest_also_run_disabled_tests after a change to the kernel.
TEST_P(OnTheGpu, DISABLED_DoesSoInEveryConfiguration) { check(GetParam(), SIZE_MAX); }

INSTANTIATE_TEST_SUITE_P(Hopper, OnTheGpu, testing::ValuesIn(ragged_cases()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace plumb::backend::cuda::hopper
