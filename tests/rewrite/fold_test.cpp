#include "scene.h"

namespace plumb::rewrite::test {
namespace {

using Fold = Scene;

TEST_F(Fold, BatchNormGoesIntoWeightsAndBias) {
  const auto per_channel = [&] { return weights({4, 1, 1}); };
  Value* y = op(Add, {conv(input({n, 8, 4, 4}), weights({4, 8, 3, 3})), per_channel()});
  y = op(Add, {op(Mul, {op(Sub, {y, per_channel()}), per_channel()}), per_channel()});
  EXPECT_EQ(shown({y}), "add(mul(sub(add(conv(x0, c), c), c), c), c)");
  EXPECT_EQ(optimized({y}), "add(conv(x0, c), c)");
  EXPECT_EQ(found<ir::Conv>().sources, (ir::Sources{0, 1, 2, 3}));
  EXPECT_TRUE(found<ir::Conv>().output()->names.empty()) << "it equals no source tensor";
  EXPECT_EQ(last->results()[0]->names, std::vector<std::string>{"n4"});
}

TEST_F(Fold, ScalesGoIntoProductsAndGroupedTransposedConvolutions) {
  EXPECT_EQ(optimized({op(Div, {matmul(input({n, 3}), weights({3, 5})), weights({5})})}),
            "matmul(x0, c)");
  Value* y =
      add(ir::ConvTranspose{{{2}, {2}, {1}, {0}, {0}}, 2}, {input({n, 4, s}), weights({4, 3, 2})});
  EXPECT_EQ(optimized({op(Mul, {y, weights({6, 1})})}), "conv_transpose(x0, c)");
}

TEST_F(Fold, SharedWeightsSurvive) {
  Value* w = weights({3, 3});
  EXPECT_EQ(optimized({op(Mul, matmul(input({2, 3}), w), 2), matmul(input({2, 3}), w)}),
            "matmul(x0, c); matmul(x1, c)");
}

TEST_F(Fold, AScaleStaysWhereFoldingIsWrongOrRisksTheRangeOfHalves) {
  const auto product = [&] { return matmul(input({3, 3}), weights({3, 3})); };
  EXPECT_EQ(optimized({op(Mul, {product(), weights({3, 1})})}), "mul(matmul(x0, c), c)");
  EXPECT_EQ(optimized({op(Mul, product(), 1e6)}), "mul(matmul(x0, c), 1e+06)");
  EXPECT_EQ(optimized({op(Mul, product(), 1e-6)}), "mul(matmul(x0, c), 1e-06)");
  EXPECT_EQ(optimized({op(Div, {number(2), product()})}), "div(2, matmul(x0, c))");
  Value* y = product();
  EXPECT_EQ(optimized({op(Mul, y, 2), y}), "mul(matmul(x0, c), 2); matmul(x0, c)");
}

TEST_F(Fold, TwoScaleLayersOfHalvesMergeWithoutRounding) {
  Value* y = input({n, 4}, DType::F16);
  for (int layer = 0; layer < 2; ++layer)
    y = op(Add, {op(Mul, {y, weights({4}, DType::F16)}), weights({4}, DType::F16)});
  EXPECT_EQ(shown({y}), "add(mul(add(mul(x0, c), c), c), c)");
  EXPECT_EQ(optimized({y}), "add(mul(x0, c), c)");
}

TEST_F(Fold, CentringAndExtremeFactorsKeepTheirOrder) {
  EXPECT_EQ(optimized({op(Mul, op(Sub, input({3}), 1000), 3)}), "mul(sub(x0, 1000), 3)");
  EXPECT_EQ(optimized({op(Mul, op(Mul, input({3}), 1e-25), 1e-25)}), "mul(mul(x0, 1e-25), 1e-25)");
}

TEST_F(Fold, ABiasGoesOnlyIfTheNormAfterItCancelsIt) {
  const auto normed = [&](const Shape& bias, bool centred) {
    return optimized(
        {add(ir::Norm{{2}, 0.1, centred}, {op(Add, {input({n, 3, 4}), weights(bias)})})});
  };
  EXPECT_EQ(normed({3, 1}, true), "norm(x0)");
  EXPECT_EQ(normed({4}, true), "norm(add(x0, c))");
  EXPECT_EQ(normed({3, 1}, false), "rms_norm(add(x0, c))");
}

TEST_F(Fold, OnlyZeroPaddingJoinsAConvolution) {
  const auto padded = [&](double fill) {
    return add(ir::Pad{ir::Pad::Mode::Fill, {0, 0, 1}, {0, 0, 2}},
               {input({n, 2, s}), number(fill)});
  };
  EXPECT_EQ(optimized({conv(padded(0), weights({3, 2, 3}))}), "conv(x0, c)");
  EXPECT_EQ(optimized({conv(padded(1), weights({3, 2, 3}))}), "conv(pad(x0, 1), c)");
  EXPECT_EQ(optimized({add(ir::Pool{ReduceKind::Max, {{3}, {1}, {1}, {0}, {0}}}, {padded(0)})}),
            "pool_max(pad(x0, 0))");
}

}  // namespace
}  // namespace plumb::rewrite::test
