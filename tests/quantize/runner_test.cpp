#include "quantize/runner.h"

#include <gtest/gtest.h>

#include "plumb/error.h"
#include "plumb/network.h"

namespace plumb::quantization {
namespace {

Model negation() {
  Network net;
  net.output(net.add("Neg", {net.input("x", DType::F32, {1})}), "y");
  return net.model();
}

float negated(Runner& runner, float x) {
  return runner.run({{"x", Tensor({1}, std::vector{x})}}).at("y").values<float>()[0];
}

TEST(Runner, MovesToItsGpuOnceItsPatienceIsSpent) {
  const BuildOptions missing_gpu{.device = "cuda:99"};
  Runner patient(negation(), missing_gpu, {}),
      hasty(negation(), missing_gpu, {}, Runner::Seconds(1e-12));
  EXPECT_EQ(negated(patient, 1), -1);
  EXPECT_EQ(negated(patient, 2), -2);
  EXPECT_EQ(negated(hasty, 3), -3);
  EXPECT_THROW(negated(hasty, 4), DeviceError);
}

TEST(Runner, KeepsNoInputFromTheCallBefore) {
  Runner runner(negation(), {.device = "cpu"}, {});
  EXPECT_EQ(negated(runner, 1), -1);
  EXPECT_THROW(runner.run({}), InputError);
}

}  // namespace
}  // namespace plumb::quantization
