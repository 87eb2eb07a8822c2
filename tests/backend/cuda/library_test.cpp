#include <cmath>

#include "products.h"

namespace plumb::backend::cuda {
namespace {

using ir::ScalarOp;

const std::vector<ProductCase> kProductCases = {
    {.name = "matmul"},
    {.name = "matmul_half_bias", .bias = F16, .residual = true},
    {.name = "matmul_fp32_bias", .bias = F32},
    {.name = "matmul_relu", .bias = F16, .activation = ScalarOp::Relu},
    {.name = "matmul_gelu", .type = F32, .bias = F32, .activation = ScalarOp::Gelu},
    {.name = "matmul_bf16", .type = BF16, .bias = F32, .residual = true},
    {.name = "matmul_deep_and_ragged", .rows = 5, .channels = 4099, .filters = 7},
    {.name = "matmul_fp32", .type = F32, .bias = F32, .activation = ScalarOp::Relu},
    {.name = "matmul_tf32", .type = F32, .tf32 = true},
    {.name = "conv", .rows = 2, .height = 9, .window = 3},
    {.name = "conv_pointwise", .rows = 2, .height = 9, .bias = F32},
    {.name = "conv_bias", .rows = 2, .height = 9, .window = 3, .bias = F32},
    {.name = "conv_residual_relu",
     .rows = 2,
     .height = 9,
     .window = 3,
     .stride = 2,
     .bias = F32,
     .residual = true,
     .activation = ScalarOp::Relu},
    {.name = "conv_gelu", .rows = 1, .height = 9, .window = 3, .activation = ScalarOp::Gelu},
    {.name = "conv_fp32",
     .type = F32,
     .rows = 2,
     .height = 9,
     .window = 3,
     .bias = F32,
     .activation = ScalarOp::Relu},
    {.name = "conv_tf32", .type = F32, .rows = 2, .height = 9, .window = 3, .tf32 = true},
};

/// Switches off every tactic whose name does not start with "cu".
void only_libraries(Workbench& bench) {
  std::vector<std::string>& globs = bench.segment.steps[0].disabled_tactics;
  for (char letter = 'a'; letter <= 'z'; ++letter) {
    if (letter != 'c') globs.push_back({letter, '*'});
    if (letter != 'u') globs.push_back({'c', letter, '*'});
  }
}

class LibraryCase : public testing::TestWithParam<ProductCase> {
 protected:
  static double tolerance() { return GetParam().tf32 ? 2e-3 : rounding_error(GetParam().type); }
};
INSTANTIATE_TEST_SUITE_P(, LibraryCase, testing::ValuesIn(kProductCases),
                         testing::PrintToStringParamName());

TEST_P(LibraryCase, ALibraryMatchesFloat64AndKeepsNans) {
  REQUIRE_GPU();
  Workbench bench;
  const ProductLayer product(bench, GetParam());
  only_libraries(bench);
  bench.bind();
  RecordProperty("tactic", bench.launch->tactic(0));
  ASSERT_TRUE(bench.launch->tactic(0).starts_with("cu")) << bench.launch->tactic(0);
  bench.run();
  EXPECT_LE(error(bench.read(product.epilogue.output), product.exact()), tolerance());

  Tensor poisoned = random_tensor(F32, bench.buffers[product.x].count.constant(), 9);
  poisoned.values<float>()[3] = NAN;
  bench.replace(product.x, poisoned.to(GetParam().type));
  bench.run();
  EXPECT_LE(error(bench.read(product.epilogue.output), product.exact()), tolerance());
}

TEST(Libraries, CudnnRunsAHalfConvolutionWhoseBatchVaries) {
  REQUIRE_GPU();
  Workbench bench;
  const ProductLayer product(bench,
                             {.rows = Size::symbol(0, "batch"),
                              .height = 9,
                              .window = 3,
                              .bias = F32,
                              .activation = ScalarOp::Relu},
                             4);
  only_libraries(bench);
  for (const int64_t batch : {4, 3}) {
    bench.bind({batch});
    ASSERT_TRUE(bench.launch->tactic(0).starts_with("cudnn")) << bench.launch->tactic(0);
    bench.run();
    EXPECT_LE(error(bench.read(product.epilogue.output), product.exact(batch)),
              rounding_error(F16));
  }
}

TEST_P(LibraryCase, ItsGraphFollowsNewAddresses) {
  REQUIRE_GPU();
  Workbench bench;
  const ProductLayer product(bench, GetParam());
  only_libraries(bench);
  const plan::BufferId output = product.epilogue.output;
  for (int i = 0; i < 2; ++i)
    bench.add_elementwise(ScalarOp::Add, output, output,
                          bench.output(F32, bench.buffers[output].count));
  bench.bind();
  for (unsigned seed = 10; seed < 14; ++seed) {
    bench.replace(product.x,
                  random_tensor(GetParam().type, bench.buffers[product.x].count.constant(), seed));
    bench.replace(output);
    bench.run();
    EXPECT_LE(error(bench.read(output), product.exact()), tolerance()) << seed;
  }
}

}  // namespace
}  // namespace plumb::backend::cuda
