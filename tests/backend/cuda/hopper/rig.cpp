#include "rig.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "backend/cuda/codegen/codegen.h"
#include "backend/cuda/workbench.h"

namespace plumb::backend::cuda::hopper {
namespace {

/// Elements after each result, which must keep the bits that they start with.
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
    bench_.as_gpu = fmt::format("sm_{}", c.gpu.architecture);
    bench_.bind(c.sizes);
  }

  const std::vector<std::string>& tactics() const { return names_; }

  void replace(plan::BufferId id, const std::vector<double>& values) {
    bench_.replace(id, typed(values, case_.buffers[id].dtype));
  }

  Outputs run(int index) {
    EXPECT_EQ(bench_.launch->tactic(index), names_[index]);
    for (const plan::BufferId id : case_.step.writes) bench_.replace(id);
    bench_.launch->run({bench_.addresses, bench_.workspace.get()}, index, index + 1);
    Outputs results;
    for (const plan::BufferId id : case_.step.writes) {
      std::vector<double>& values = results[id] = bench_.read(id);
      const auto guard = values.end() - kGuard;
      const DType type = case_.buffers[id].dtype;
      const auto is_untouched = [&](double x) {
        return is_float(type) ? std::isnan(x) : x == (type == DType::U8 ? 255 : -1);
      };
      EXPECT_TRUE(std::all_of(guard, values.end(), is_untouched))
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
    if (case_.family != hopper::tactics) step.disabled_tactics.emplace_back("wgmma*");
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

}  // namespace

Outputs expected_outputs(const Case& c) {
  Outputs expected;
  for (const plan::BufferId id : c.step.writes)
    expected[id] = doubles(typed(c.expected(id), c.buffers[id].dtype));
  return expected;
}

void expect_exact(const Outputs& got, const Outputs& expected) {
  // Sums are exact, so only statistics may differ at all. Those lose about an ulp of the mean.
  const std::map<plan::BufferId, double> tolerances{{kOutput, 0}, {kMean, 1e-6}, {kVariance, 2e-4}};
  for (const auto& [id, values] : expected)
    EXPECT_TRUE(agree(got.at(id), values, tolerances.at(id))) << "of buffer " << id;
}

void check(const Case& c, size_t most) {
  const Outputs expected = expected_outputs(c);
  Rig rig(c, most);
  for (int i = 0; i < std::ssize(rig.tactics()); ++i) {
    SCOPED_TRACE(rig.tactics()[i]);
    expect_exact(rig.run(i), expected);
  }

  // Now with sums that round, so that their order shows.
  std::vector<double> rough = c.values(kA);
  for (size_t i = 0; i < rough.size(); ++i) rough[i] *= std::exp(-static_cast<double>(i % 11));
  rig.replace(kA, rough);
  for (int i = 0; i < std::ssize(rig.tactics()); ++i)
    EXPECT_TRUE(rig.run(i) == rig.run(i)) << rig.tactics()[i] << " gave other bits the next time";
}

}  // namespace plumb::backend::cuda::hopper
