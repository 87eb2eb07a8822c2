#include <fmt/core.h>

#include <algorithm>

#include "backend/cuda/recurrent/layer.h"
#include "backend/cuda/recurrent/recurrent.h"
#include "core/integers.h"

namespace plumb::backend::cuda::recurrent {
namespace {

constexpr int kStepwiseWarps = 4;

class StepwiseTactic final : public KernelTactic {
 public:
  StepwiseTactic(const Problem& problem, int samples)
      : work_(*problem.step.as<plan::Recurrent>()),
        multiprocessors_(problem.gpu.multiprocessors),
        samples_(samples),
        source_(layer_source(problem, "recurrent/stepwise.cuh", 32 * kStepwiseWarps, "int step",
                             fmt::format("run_step<{}>(layer, step);", samples))) {}

  std::string name() const override { return fmt::format("recurrent-stepwise-s{}", samples_); }

  std::optional<Launches> bind(const Bindings& sizes) const override {
    const int64_t batch = work_.batch.evaluate(sizes);
    const int64_t steps = std::max<int64_t>(work_.steps.evaluate(sizes), 1);
    const int64_t blocks = divide_up(work_.hidden, kStepwiseWarps) * divide_up(batch, samples_);
    if (std::max({steps, batch, blocks}) > kMostCounted) return std::nullopt;
    if (batch == 0) return Launches{};

    // All blocks read the hidden state, so it goes to and fro between two places, and ends in the
    // right one. The cell state is updated where it lies.
    StatePointers states(work_);
    const std::array places{states.last_hidden, Pointer{Pointer::Space::Workspace}};
    Launches launches{.workspace_bytes = work_.directions * batch * work_.hidden * sizeof(float)};
    for (int64_t step = 0; step < steps; ++step) {
      states.last_hidden = places[(steps - 1 - step) % 2];
      KernelLaunch& launch = launches.kernels.emplace_back(
          KernelLaunch{.source = source_,
                       .grid = {blocks, work_.directions, 1},
                       .block = {32 * kStepwiseWarps, 1, 1},
                       .arguments = layer_arguments(work_, states, sizes)});
      launch.arguments.emplace_back(static_cast<int32_t>(step));
      states.initial_hidden = states.last_hidden;
      states.initial_memory = states.last_memory;
    }
    return launches;
  }

  double estimate(const Bindings& sizes) const override {
    // Reading a weight costs about as much as using it for four samples.
    const int64_t uses = divide_up(work_.batch.evaluate(sizes), samples_) * (samples_ + 4);
    const int64_t weights = work_.directions * gate_count(work_.cell) * work_.hidden * work_.hidden;
    return static_cast<double>(work_.steps.evaluate(sizes)) *
           (2 + static_cast<double>(uses * weights) / (4e4 * multiprocessors_));
  }

 private:
  const plan::Recurrent& work_;
  int multiprocessors_;
  int samples_;
  std::shared_ptr<const Source> source_;
};

}  // namespace

KernelTactics stepwise_tactics(const Problem& problem) {
  KernelTactics list;
  for (const int samples : {1, 8})
    list.push_back(std::make_unique<StepwiseTactic>(problem, samples));
  return list;
}

}  // namespace plumb::backend::cuda::recurrent
