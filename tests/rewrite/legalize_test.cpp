#include "scene.h"

namespace plumb::rewrite::test {
namespace {

using Legalize = Scene;

TEST_F(Legalize, NormTakesMeanAndVarianceOfTheSameValue) {
  EXPECT_EQ(legalized({add(ir::Norm{{1, 2}, 1e-5}, {input({n, 3, s})})}),
            "mul(sub(x0, reduce_mean(x0)), rsqrt(add(reduce_variance(x0), 1e-05)))");
  EXPECT_EQ(legalized({add(ir::Norm{{1}, 0.5, false}, {input({n, 3})})}),
            "mul(x0, rsqrt(add(reduce_mean(mul(x0, x0)), 0.5)))");
  for (const Node& node : last->nodes())
    EXPECT_EQ(node.sources, node.is<ir::Parameter>() ? ir::Sources{} : ir::Sources{0});
}

TEST_F(Legalize, SoftmaxSubtractsTheMaximum) {
  EXPECT_EQ(legalized({add(ir::Softmax{0, true}, {input({s, 3})})}),
            "sub(sub(x0, reduce_max(x0)), log(reduce_sum(exp(sub(x0, reduce_max(x0))))))");
}

TEST_F(Legalize, PoolsSeeOnlyWhatLiesInside) {
  const ir::Window window{{3, 2}, {2, 1}, {1, 2}, {1, 0}, {2, 1}};
  EXPECT_EQ(legalized({add(ir::Pool{ReduceKind::Max, window}, {input({n, 2, s, 4})})}),
            "reshape(reduce_max(remap(x0, -inf)))");
  EXPECT_EQ(legalized({add(ir::Pool{ReduceKind::Max, window}, {input({n, 2, s, 4}, DType::I8)})}),
            "reshape(reduce_max(remap(x0, -128)))");
  EXPECT_EQ(legalized({add(ir::Pool{ReduceKind::Mean, window}, {input({n, 2, s, 4})})}),
            "div(reshape(reduce_sum(remap(x0, 0))), cast(iota))");
  EXPECT_EQ(legalized({add(ir::Pool{ReduceKind::Mean, window}, {input({n, 2, 5, 4})})}),
            "div(reshape(reduce_sum(remap(x0, 0))), c)");
}

TEST_F(Legalize, ATransposedConvolutionMultipliesNoInsertedZero) {
  Value* y = add(ir::ConvTranspose{{{4, 4}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}},
                 {input({n, 2, s, 3}), weights({2, 3, 4, 4})});
  EXPECT_EQ(legalized({y}), "slice(reshape(transpose(reshape(conv(x0, c)))))");
  EXPECT_EQ(found<ir::Conv>().inputs[1]->dims(), (Dims{12, 2, 2, 2}));
}

TEST_F(Legalize, TransposedConvolutionsOfEveryGeometry) {
  sizes.resize(1);
  for (int64_t stride = 1; stride <= 3; ++stride)
    for (int64_t kernel = 1; kernel <= 4; ++kernel)
      for (int64_t dilation = 1; dilation <= 3; ++dilation)
        for (const auto& [before, after] : {std::pair{0, 0}, {1, -2}, {3, 1}, {-2, 2}}) {
          const ir::ConvTranspose op{{{kernel}, {stride}, {dilation}, {before}, {after}}, 2};
          Value* x = input({1, 4, s + 1});
          legalized({add(op, {x, before ? weights({4, 2, kernel}) : input({4, 2, kernel})})});
          EXPECT_EQ(attributes<ir::Conv>().window.strides, (Shape{1, 1}));
        }
}

TEST_F(Legalize, ProductsOfOtherTypesBecomeSums) {
  Value* a = input({n, 1, 2, 3}, DType::I64);
  EXPECT_EQ(legalized({matmul(a, input({2, 3, s}, DType::I64))}),
            "reshape(reduce_sum(mul(reshape(x0), reshape(x1))))");
  const ir::Conv op{{{2, 3}, {2, 1}, {1, 2}, {1, 0}, {0, 2}}, 2};
  Value* x = input({n, 4, s + 1, 5}, DType::F64);
  EXPECT_EQ(legalized({add(op, {x, weights({6, 2, 2, 3}, DType::F64)})}),
            "reshape(reduce_sum(mul(reshape(remap(x0, 0)), reshape(c))))");
}

TEST_F(Legalize, AttentionIsKeptUnlessBackendsCannotTakeIt) {
  const auto attention = [&](DType dtype, const Size& depth) {
    const ir::Attention op{{.scale = 0.3, .causal = true, .zero_masked_rows = true}};
    return legalized({add(op, {input({n, 4, s, depth}, dtype), input({n, 2, 3, depth}, dtype),
                               input({n, 2, 3, 2}, dtype), input({1, 1, s, 3})})});
  };
  EXPECT_EQ(attention(DType::F32, 8), "attention(x0, x1, x2, x3)");
  EXPECT_EQ(attention(DType::F32, n).find("attention"), std::string::npos);
  EXPECT_EQ(attention(DType::F64, 8).find("matmul"), std::string::npos);
}

}  // namespace
}  // namespace plumb::rewrite::test
