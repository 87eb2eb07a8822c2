// A kernel that goes wrong in service, as a custom operator whose code can be made to drift.

#include "plumb/sampling.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "model/graph.h"
#include "plumb/cancel.h"
#include "plumb/custom_operator.h"
#include "plumb/error.h"
#include "plumb/network.h"

namespace plumb {
namespace {

class Sampling : public testing::Test {
 protected:
  /// y = 3 x, but for `drift`.
  Engine tripling() {
    using Attributes = CustomOperator::Attributes;
    CustomOperator op{"example", "Triple"};
    op.shape_rule = [](const Attributes&, const auto& inputs) { return inputs; };
    op.reference = [this](const Attributes&, const std::vector<Tensor>& inputs) {
      for (; holds_reference; std::this_thread::yield()) CancelWhen::poll();
      if (breaks_reference) throw ModelError("no exact result");
      Tensor y = inputs[0].clone();
      for (double& value : y.values<double>()) value *= 3;
      return std::vector{y};
    };
    op.cpu = [this](const CustomOperator::Call& call) {
      const auto* x = static_cast<const float*>(call.inputs[0].data);
      for (int k = 0; k < 4; ++k) static_cast<float*>(call.outputs[0].data)[k] = x[k] * (3 + drift);
    };

    Network network;
    network.output(network.add("Neg", {network.input("x", DType::F32, {4})}), "y");
    auto source = std::make_shared<model::Model>(*network.model().source());
    source->graph.nodes[0].domain = op.domain;
    source->graph.nodes[0].op_type = op.name;
    return build(with_operators(Model(source), {op}), {.device = "cpu"});
  }

  void call() const { engine.run({{"x", Tensor({4}, std::vector{0.1F, 0.2F, 0.3F, 0.4F})}}); }

  std::atomic<float> drift = 0;
  std::atomic<bool> holds_reference = false;
  std::atomic<bool> breaks_reference = false;
  Engine engine = tripling();
};

TEST_F(Sampling, CatchesADriftThatIsOverByTheTimeOfTheCheck) {
  const SamplingCheck check(engine, {.rate = 1, .budget = 1});
  call();
  check.wait();
  EXPECT_EQ(check.metrics().failed, 0);

  holds_reference = true;
  drift = 3e-4F;
  call();
  drift = 0;
  holds_reference = false;
  check.wait();
  const SamplingMetrics metrics = check.metrics();
  EXPECT_EQ(metrics.checked, 2);
  EXPECT_EQ(metrics.failed, 1);
  EXPECT_NEAR(metrics.worst_error, 1e-4, 1e-6);
}

TEST_F(Sampling, CallsDoNotWaitForACheckAndStopCancelsIt) {
  SamplingCheck check(engine, {.rate = 1, .budget = 1});
  holds_reference = true;
  for (int k = 0; k < 10; ++k) call();
  check.stop();
  call();
  const SamplingMetrics metrics = check.metrics();
  EXPECT_EQ(metrics.calls, 10);
  EXPECT_EQ(metrics.skipped, 9);
  EXPECT_EQ(metrics.checked + metrics.aborted, 0);
}

TEST_F(Sampling, ACheckThatThrowsIsCountedAndFailsNoCall) {
  const SamplingCheck check(engine, {.rate = 1, .budget = 1});
  breaks_reference = true;
  call();
  check.wait();
  EXPECT_EQ(check.metrics().aborted, 1);
  EXPECT_NE(check.metrics().last_failure.find("no exact result"), std::string::npos);
}

TEST_F(Sampling, ThreadsShareIt) {
  const SamplingCheck check(engine, {.rate = 1, .budget = 1});
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int k = 0; k < 200; ++k) call();
    });
  }
  threads.clear();
  check.wait();
  const SamplingMetrics metrics = check.metrics();
  EXPECT_EQ(metrics.calls, 800);
  EXPECT_EQ(metrics.checked + metrics.skipped, 800);
  EXPECT_EQ(metrics.failed + metrics.aborted, 0);
}

}  // namespace
}  // namespace plumb
