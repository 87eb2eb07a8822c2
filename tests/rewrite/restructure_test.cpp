#include "scene.h"

namespace plumb::rewrite::test {
namespace {

class Restructure : public Scene {
 protected:
  Value* upsampled(Value* x, int64_t factor) {
    const Dims dims{x->dims()[0], x->dims()[1], x->dims()[2] * factor, x->dims()[3] * factor};
    const Dims at = indices_over(dims);
    return add(ir::Remap{dims, {at[0], at[1], floor_div(at[2], factor), floor_div(at[3], factor)}},
               {x});
  }
  Value* padded(Value* x, ir::Pad::Mode mode, int64_t amount) {
    return add(ir::Pad{mode, {0, 0, amount, amount}, {0, 0, amount, amount}}, {x});
  }
  Dims filter() const { return found<ir::Conv>().inputs[1]->dims(); }
};

TEST_F(Restructure, ProjectionsOfOneInputBecomeOneProduct) {
  Value* x = input({n, 4});
  Value* q = reshape(op(Add, {matmul(x, weights({4, 6})), weights({6})}), {n, 3, 2});
  Value* k = reshape(matmul(x, weights({4, 2})), {n, 1, 2});
  Value* other = op(Relu, {matmul(x, weights({4, 2}))});
  EXPECT_EQ(shown({q, k}), "reshape(add(matmul(x0, c), c)); reshape(matmul(x0, c))");
  EXPECT_EQ(optimized({q, k, other}),
            "reshape(slice(add(matmul(x0, c), c))); reshape(slice(add(matmul(x0, c), c))); "
            "relu(matmul(x0, c))");
  EXPECT_EQ(found<ir::MatMul>().output()->dims(), (Dims{n, 8}));
}

TEST_F(Restructure, AProjectionThatGatesItselfBecomesTwoProducts) {
  target = Target::gpu();
  const auto gated = [&](bool whole_is_needed) {
    Value* y = op(Add, {matmul(input({n, 8}), weights({8, 16})), weights({16})});
    const auto half = [&](int64_t start) {
      return add(ir::Slice{{0, start}, {1, 1}, {n, 8}}, {y});
    };
    Value* result = op(Mul, {half(0), op(Gelu, {half(8)})});
    return optimized(whole_is_needed ? Values{result, y} : Values{result});
  };
  EXPECT_EQ(gated(false), "mul(add(matmul(x0, c), c), gelu(add(matmul(x0, c), c)))");
  gated(true);
  EXPECT_FALSE(fired("split-gate"));
}

TEST_F(Restructure, ALastLayerIsComputedOnlyForTheTokenThatIsKept) {
  Value* hidden = nullptr;
  const auto layer = [&](const Axes& normed) {
    Value* x = input({n, s + 1, 4});
    Value* sum = op(Add, {matmul(x, weights({4, 4})), input({s + 1, 1})});
    hidden = op(Tanh, {matmul(add(ir::Norm{normed, 0.5}, {sum}), weights({4, 6}))});
    return op(Mul, {sum, matmul(hidden, weights({6, 4}))});
  };
  const auto last = [&](Value* x) { return add(ir::Slice{{0, s, 0}, {1, 1, 1}, {n, 1, 4}}, {x}); };
  const std::string sum = "add(matmul(slice(x0), c), slice(x1))";
  EXPECT_EQ(optimized({last(layer({2}))}),
            "mul(" + sum + ", matmul(tanh(matmul(norm(" + sum + "), c)), c))");
  EXPECT_EQ(found<ir::MatMul>().output()->dims(), (Dims{n, 1, 4}));

  // A norm over the tokens, or another reader, needs all that comes before it.
  optimized({last(layer({1, 2}))});
  EXPECT_TRUE(fired("hoist-slice"));
  EXPECT_EQ(found<ir::Norm>().output()->dims(), (Dims{n, s + 1, 4}));
  Value* kept = last(layer({2}));
  optimized({kept, hidden});
  EXPECT_EQ(found<ir::Norm>().output()->dims(), (Dims{n, s + 1, 4}));
  optimized({add(ir::Slice{{0, 0, 1}, {1, 1, 1}, {n, 1, 2}}, {layer({2})})});
  EXPECT_FALSE(fired("hoist-slice"));
}

TEST_F(Restructure, APatchEmbeddingIsAProduct) {
  EXPECT_EQ(optimized({conv(input({n, 3, s + 4, 9}), weights({5, 3, 4, 4}), 4)}),
            "transpose(matmul(reshape(remap(x0)), c))");
  EXPECT_EQ(optimized({conv(input({n, 3, 8, 8}), weights({5, 3, 4, 4}), 4, 1)}), "conv(x0, c)");
}

TEST_F(Restructure, AStemTakesItsStrideAsChannelsOnTheGpuAlone) {
  const auto stem = [&] { return conv(input({n, 3, s + 1, 6}), weights({8, 3, 7, 7}), 2, 3); };
  EXPECT_EQ(optimized({stem()}), "conv(x0, c)");
  target = Target::gpu();
  EXPECT_EQ(optimized({stem()}), "conv(remap(x0, 0), c)");
  EXPECT_EQ(filter(), (Dims{8, 16, 4, 4}));
  optimized({conv(input({n, 1, s + 20}), weights({8, 1, 10}), 4)});
  EXPECT_EQ(filter(), (Dims{8, 8, 3}));
}

TEST_F(Restructure, FewOutputChannelsBecomeABlockOfPixels) {
  target = Target::gpu();
  sizes = {{1, 2, 0}};
  EXPECT_EQ(optimized({conv(input({1, 8, s + 3, s + 5}), weights({3, 8, 5, 5}), 1, 2)}),
            "slice(reshape(transpose(reshape(conv(x0, c)))))");
  EXPECT_EQ(filter(), (Dims{48, 8, 8, 8}));
  EXPECT_EQ(optimized({conv(input({1, 3, 3, 8}), weights({8, 3, 3, 9}), 1, 1)}),
            "conv(pad(x0, 0), c)")
      << "too narrow for blocks";
  EXPECT_EQ(optimized({conv(input({1, 3, 3, 16}), weights({8, 3, 3, 9}))}),
            "reshape(transpose(reshape(conv(remap(x0, 0), c))))");
}

TEST_F(Restructure, AnAveragePoolGoesAheadOfAPointwiseConvolution) {
  const auto pooled = [&](ir::ReduceKind kind, int64_t side) {
    Value* y = conv(input({n, 6, s + 4, 7}), weights({3, 6, side, side}));
    y = op(Add, {y, weights({3, 1, 1})});
    return add(ir::Pool{kind, {{3, 2}, {2, 2}, {1, 1}, {1, 0}, {1, 1}}}, {y});
  };
  EXPECT_EQ(optimized({pooled(ir::ReduceKind::Mean, 1)}), "add(conv(pool_mean(x0), c), c)");
  EXPECT_EQ(optimized({pooled(ir::ReduceKind::Max, 1)}), "pool_max(add(conv(x0, c), c))");
  EXPECT_EQ(optimized({pooled(ir::ReduceKind::Mean, 3)}), "pool_mean(add(conv(x0, c), c))");
}

TEST_F(Restructure, AnUpsampledPartOfAConcatIsConvolvedAtLowResolution) {
  const auto mixed = [&](int64_t filters) {
    Value* large = upsampled(input({n, 4, s, 3}), 2);
    const auto other = [&](int64_t channels) { return input({n, channels, s * 2, 6}); };
    return conv(add(ir::Concat{1}, {other(2), large, other(3)}), weights({filters, 9, 1, 1}));
  };
  const std::string split = optimized({mixed(4)});
  EXPECT_TRUE(split.starts_with("add(conv(concat(")) << split;
  EXPECT_NE(split.find("remap(conv("), std::string::npos) << split;
  EXPECT_TRUE(optimized({mixed(5)}).starts_with("conv(concat(")) << "more to add than to read";
}

TEST_F(Restructure, AConvolutionOfAnUpsamplingRunsAtLowResolution) {
  Value* y = conv(upsampled(input({n, 2, s, 3}), 2), weights({3, 2, 3, 3}), 1, 1);
  EXPECT_EQ(shown({y}), "conv(remap(x0), c)");
  EXPECT_EQ(optimized({y}), "slice(reshape(transpose(reshape(conv(x0, c)))))");
  EXPECT_EQ(filter(), (Dims{12, 2, 2, 2}));
}

TEST_F(Restructure, UpsamplingFoldsWithEveryPaddingThatLowResolutionCanExpress) {
  using enum ir::Pad::Mode;
  for (const int64_t factor : {2, 3}) {
    for (const int64_t kernel : {3, 4}) {
      for (const int64_t amount : {1, 2, 3}) {
        const auto image = [&] { return upsampled(input({1, 1, 3, 2}), factor); };
        optimized({conv(image(), weights({2, 1, kernel, kernel}), 1, amount - 1)});
        EXPECT_TRUE(fired("fold-upsample"));
        for (const auto mode : {Reflect, Edge, Wrap}) {
          optimized({conv(padded(image(), mode, amount), weights({2, 1, kernel, kernel}))});
          EXPECT_EQ(fired("fold-upsample"), mode != Reflect || amount < factor);
        }
      }
    }
  }
}

TEST_F(Restructure, ABoundedGateMovesFromALargeImageToTheWeights) {
  target = Target::gpu();
  const auto excited = [&](ScalarOp gate, int64_t filters) {
    Value* x = input({n, 8, 4, 3});
    return optimized(
        {conv(op(Mul, {op(gate, {input({n, 8, 1, 1})}), x}), weights({filters, 8, 1, 1}))});
  };
  EXPECT_EQ(excited(Sigmoid, 3),
            "transpose(reshape(mul(matmul(reshape(transpose(x0)), transpose(mul(c, "
            "reshape(sigmoid(x1))))), 0.0002441)))");
  EXPECT_EQ(excited(Sigmoid, 4), "conv(mul(sigmoid(x1), x0), c)");
  EXPECT_EQ(excited(Exp, 3), "conv(mul(exp(x1), x0), c)");
}

TEST_F(Restructure, AnInstanceNormAfterAPixelShuffleSumsTheConvolutionsOwnResult) {
  target = Target::gpu();
  const auto normed = [&](const Dims& split, const Axes& perm) {
    Value* y = reshape(conv(input({n, 8, s}), weights({8, 8, 1})), split);
    return optimized({add(ir::Norm{{2}, 0.1}, {reshape(transpose(y, perm), {n, 4, 2 * s})})});
  };
  EXPECT_NE(normed({n, 2, 4, s}, {0, 2, 3, 1}).find("reduce_variance(conv(x0, c))"),
            std::string::npos);
  EXPECT_EQ(normed({n, 4, 2, s}, {0, 1, 3, 2}), "norm(reshape(transpose(reshape(conv(x0, c)))))");
}

TEST_F(Restructure, TheMarginsOfASubpixelConvolutionStayOutOfItsStatistics) {
  target = Target::gpu();
  sizes.resize(1);
  for (const int64_t side : {10, 2}) {
    Value* y = conv(upsampled(input({n, 1, side, 9}), 2), weights({2, 1, 3, 3}), 1, 1);
    options.disable = {"block-outputs"};
    optimized({add(ir::Norm{{2, 3}, 1e-5}, {y})});
    EXPECT_EQ(fired("split-norm"), side == 10) << "wide margins would cancel digits";
  }
}

TEST_F(Restructure, AGroupNormAfterASubpixelConvolutionIsTakenByChannel) {
  target = Target::gpu();
  sizes.resize(1);
  options.disable = {"block-outputs"};
  for (const int64_t side : {10, 2}) {
    Value* y = conv(upsampled(input({n, 1, side, 9}), 2), weights({4, 1, 3, 3}), 1, 1);
    y = reshape(op(Add, {y, weights({4, 1, 1})}), {n, 2, 72 * side});
    const std::string graph = optimized({add(ir::Norm{{2}, 1e-5}, {y})});
    EXPECT_TRUE(fired("split-norm"));
    EXPECT_EQ(graph.find("reduce_variance(conv(") != std::string::npos, side == 10)
        << "wide margins would cancel digits";
  }
}

TEST_F(Restructure, ASmallGroupOfManyChannelsStaysOneNorm) {
  target = Target::gpu();
  Value* y = conv(input({n, 8, 2, 3}), weights({32, 8, 1, 1}));
  optimized({add(ir::Norm{{2}, 1e-5}, {reshape(y, {n, 2, 96})})});
  EXPECT_FALSE(fired("split-norm"));
}

TEST_F(Restructure, TheLayerBeforeComputesThePaddingIfItStaysFinite) {
  target = Target::gpu();
  const auto squeezed = [&](ScalarOp activation) {
    Value* y = op(Add, {conv(input({n, 8, 1}), weights({6, 8, 1})), weights({6, 1})});
    return optimized({conv(op(activation, {y}), weights({128, 6, 1}))});
  };
  EXPECT_EQ(squeezed(Sigmoid), "conv(sigmoid(add(conv(x0, c), c)), c)");
  EXPECT_EQ(found<ir::Conv>().output()->dims(), (Dims{n, 8, 1}));
  EXPECT_EQ(found<ir::Conv>().sources, ir::Sources{0});
  EXPECT_EQ(squeezed(Log), "conv(pad(log(add(conv(x0, c), c)), 0), c)");
}

TEST_F(Restructure, SummedAxesArePaddedToTheAlignment) {
  target = Target::gpu();
  EXPECT_EQ(optimized({matmul(input({n, 12}), weights({12, 128}))}), "matmul(pad(x0, 0), c)");
  EXPECT_EQ(found<ir::MatMul>().inputs[0]->dims(), (Dims{n, 16}));
  EXPECT_EQ(optimized({conv(input({1, 10, 3, 3}), weights({16, 10, 3, 3}))}),
            "conv(pad(x0, 0), c)");
  EXPECT_EQ(optimized({matmul(input({n, 12}), weights({12, 4}))}), "matmul(x0, c)");
}

}  // namespace
}  // namespace plumb::rewrite::test
