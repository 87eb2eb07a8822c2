#include <algorithm>
#include <numeric>

#include "backend/cuda/device/driver.h"
#include "plumb/error.h"
#include "products.h"

namespace plumb::backend::cuda {
namespace {

using ir::ScalarOp;

/// (x + y) * (x - y), whose first two steps can run side by side.
struct Diamond {
  static constexpr int64_t kCount = 1 << 16;

  Diamond() {
    bench.add_elementwise(ScalarOp::Add, x, y, sum);
    bench.add_elementwise(ScalarOp::Sub, x, y, difference);
    bench.add_elementwise(ScalarOp::Mul, sum, difference, out);
    bench.bind();
  }

  void renew(unsigned seed) {
    bench.replace(x, random_tensor(F32, kCount, seed));
    bench.replace(out);
  }

  void expect_right() {
    std::vector<double> exact = bench.given(x);
    const std::vector<double> other = bench.given(y);
    for (size_t i = 0; i < exact.size(); ++i) exact[i] = exact[i] * exact[i] - other[i] * other[i];
    EXPECT_LE(error(bench.read(out), exact), rounding_error(F32));
  }

  Workbench bench;
  plan::BufferId x = bench.input(random_tensor(F32, kCount, 1));
  plan::BufferId y = bench.constant(random_tensor(F32, kCount, 2));
  plan::BufferId sum = bench.output(F32, kCount);
  plan::BufferId difference = bench.output(F32, kCount);
  plan::BufferId out = bench.output(F32, kCount);
};

TEST(CudaDevice, AMissingGpuIsADeviceError) {
  EXPECT_THROW(open_cuda(cuda_device_count(), nullptr), DeviceError);
}

TEST(CudaDevice, TheSurveySaysWhetherThereIsADriver) {
  const std::vector<Finding> findings = survey_cuda();
  EXPECT_EQ(findings.at(0).ok, cuda_device_count() > 0) << findings[0].detail;
}

TEST(CudaDevice, ResultsFollowAddressesThatChangeOnEveryCall) {
  REQUIRE_GPU();
  Diamond diamond;
  for (unsigned seed = 5; seed < 10; ++seed) {
    diamond.renew(seed);
    diamond.bench.run();
    diamond.expect_right();
  }
}

TEST(CudaDevice, BranchesAreOrderedOnceTheirBuffersShareMemory) {
  REQUIRE_GPU();
  Diamond diamond;
  Workbench& bench = diamond.bench;
  for (int i = 0; i < 2; ++i) bench.run();
  // The second step now overwrites what the first reads.
  for (unsigned seed = 5; seed < 15; ++seed) {
    diamond.renew(seed);
    bench.addresses[diamond.difference] = bench.addresses[diamond.x];
    bench.run();
    diamond.expect_right();
  }
}

TEST(CudaDevice, RunsOnTheLegacyDefaultStream) {
  REQUIRE_GPU();
  Diamond diamond;
  diamond.bench.queue->set_stream(nullptr);
  for (unsigned seed = 5; seed < 8; ++seed) {
    diamond.renew(seed);
    diamond.bench.run();
    diamond.expect_right();
  }
}

TEST(CudaDevice, ACallerCanCaptureARunInItsOwnGraph) {
  REQUIRE_GPU();
  Diamond diamond;
  Workbench& bench = diamond.bench;
  for (int i = 0; i < 2; ++i) bench.run();
  diamond.renew(5);
  bench.queue->synchronize();

  auto* stream = static_cast<CUstream>(bench.queue->stream());
  CUgraph graph = nullptr;
  CUgraphExec replay = nullptr;
  check(driver().cuGraphCreate(&graph, 0), "create");
  check(driver().cuStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0,
                                             CU_STREAM_CAPTURE_MODE_GLOBAL),
        "capture");
  bench.run();
  check(driver().cuStreamEndCapture(stream, &graph), "capture");
  check(driver().cuGraphInstantiate(&replay, graph, 0), "instantiate");
  check(driver().cuGraphLaunch(replay, stream), "launch");
  diamond.expect_right();
  driver().cuGraphExecDestroy(replay);
  driver().cuGraphDestroy(graph);
}

TEST(CudaDevice, ItCanBeUsedAfterRunningOutOfMemory) {
  REQUIRE_GPU();
  Diamond diamond;
  EXPECT_THROW(diamond.bench.device->allocate(size_t{1} << 44), DeviceError);
  diamond.bench.run();
  diamond.expect_right();
}

TEST(CudaDevice, AConstantThatStepsShareIsPlacedOnce) {
  REQUIRE_GPU();
  Diamond diamond;
  EXPECT_EQ(diamond.bench.device->weight_bytes(), Diamond::kCount * sizeof(float));
}

TEST(CudaDevice, AProfileHasATimeForEachStepAndLeavesTheResult) {
  REQUIRE_GPU();
  Diamond diamond;
  Workbench& bench = diamond.bench;
  const std::vector<double> times = bench.launch->profile({bench.addresses, bench.workspace.get()});
  EXPECT_EQ(times.size(), 3);
  EXPECT_GT(std::accumulate(times.begin(), times.end(), 0.0), 0);
  diamond.expect_right();
}

TEST(CudaTuner, OneBucketIsTunedAndCompiledOnce) {
  REQUIRE_GPU();
  Workbench bench;
  const ProductLayer product(bench, {.rows = Size::symbol(0, "rows"), .bias = F32}, 128);
  bench.bind({100});
  EXPECT_TRUE(bench.logged("chose"));
  const auto entries = bench.cache->entries;
  for (const int64_t rows : {65, 128, 0, 77}) {
    bench.bind({rows});
    bench.run();
    EXPECT_LE(error(bench.read(product.epilogue.output), product.exact(rows)), rounding_error(F16));
  }
  EXPECT_EQ(bench.cache->entries, entries);
}

TEST(CudaTuner, ACacheGivesTheSameTacticWithoutTiming) {
  REQUIRE_GPU();
  const ProductCase c{.type = F32, .rows = 256, .channels = 256, .filters = 256};
  Workbench first;
  Workbench second;
  const ProductLayer product(first, c);
  const ProductLayer same(second, c);
  first.bind();
  second.cache = first.cache;
  second.bind();
  EXPECT_FALSE(second.logged("takes"));
  EXPECT_EQ(second.launch->tactic(0), first.launch->tactic(0));
  first.run();
  second.run();
  EXPECT_EQ(second.read(same.epilogue.output), first.read(product.epilogue.output));
}

TEST(CudaTuner, ACachedChoiceThatNoLongerExistsIsTunedAgain) {
  REQUIRE_GPU();
  Workbench first;
  Workbench second;
  const ProductLayer product(first, {});
  const ProductLayer same(second, {});
  first.bind();
  for (auto& [key, value] : first.cache->entries)
    if (key.first == Cache::Kind::Tactic) value = "cublaslt-0 1 2 3";
  second.cache = first.cache;
  second.bind();
  second.run();
  EXPECT_LE(error(second.read(same.epilogue.output), same.exact()), rounding_error(F16));
}

TEST(CudaTuner, AStepRunsEvenWithEveryTacticSwitchedOff) {
  REQUIRE_GPU();
  Workbench bench;
  const ProductLayer product(bench, {});
  bench.segment.steps[0].disabled_tactics = {"*"};
  bench.bind();
  EXPECT_TRUE(bench.logged("is switched off"));
  bench.run();
  EXPECT_LE(error(bench.read(product.epilogue.output), product.exact()), rounding_error(F16));
}

}  // namespace
}  // namespace plumb::backend::cuda
