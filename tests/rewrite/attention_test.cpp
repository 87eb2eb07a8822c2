#include "scene.h"

namespace plumb::rewrite::test {
namespace {

constexpr double kLowest = -3.4028234663852886e38;

class Attend : public Scene {
 protected:
  void SetUp() override { tolerance = 1e-6; }

  /// q k' for new inputs x0 and x1, and a new input x2 for the values.
  Value* scores(const Size& queries, const Size& keys) {
    Value *q = input({n, 2, queries, 4}), *k = input({n, 2, keys, 4});
    v = input({n, 2, keys, 3});
    return matmul(q, transpose(k, {0, 1, 3, 2}));
  }
  Value* softmax(Value* x) { return add(ir::Softmax{x->rank() - 1}, {x}); }
  Value* mixed(Value* x) { return matmul(softmax(x), v); }
  Value* as_bias(Value* visible, double fill) {
    return op(Select, {visible, number(0), number(fill)});
  }
  Value* triangle(const Size& queries, const Size& keys, const Size& offset) {
    return op(LessEqual, {range({keys}, 0), range({queries, 1}, 0, offset)});
  }
  bool is_causal(Value* y) { return optimized({y}) == "attention(x0, x1, x2)" && result().causal; }
  const ir::AttentionOptions& result() const { return attributes<ir::Attention>().options; }

  Value* v = nullptr;
};

TEST_F(Attend, AsPyTorchExportsIt) {
  Value *q = input({n, 2, s, 4}), *k = input({n, 2, s, 4});
  v = input({n, 2, s, 4});
  Value* mask = broadcast(input({n, 1, s, 1}, DType::Bool), {n, 1, s, s});
  k = reshape(transpose(reshape(k, {2 * n, s, 4}), {0, 2, 1}), {n, 2, 4, s});
  Value* p = softmax(op(Add, {matmul(op(Mul, q, 0.5), op(Mul, k, 0.5)), as_bias(mask, -INFINITY)}));
  EXPECT_EQ(shown({p}),
            "softmax(add(matmul(mul(x0, 0.5), mul(reshape(transpose(reshape(x1))), 0.5)), "
            "select(broadcast(x3), 0, -inf)))");
  EXPECT_EQ(optimized({matmul(op(Select, {op(IsNan, {p}), number(0), p}), v)}),
            "attention(x0, x1, x2, select(x3, 0, -inf))");
  EXPECT_EQ(result(),
            (ir::AttentionOptions{.scale = 0.25, .zero_masked_rows = true, .zero_nan_rows = true}));
}

TEST_F(Attend, TheScaleMayComeBeforeTheHeadsAreSplit) {
  const auto heads = [&](Value* x, const Axes& perm) {
    return transpose(reshape(x, {n, s, 2, 4}), perm);
  };
  Value* q = heads(op(Div, input({n, s, 8}), 4), {0, 2, 1, 3});
  Value* k = heads(input({n, s, 8}), {0, 2, 3, 1});
  v = input({n, 2, s, 4});
  EXPECT_EQ(optimized({mixed(matmul(q, k))}),
            "attention(transpose(reshape(x0)), transpose(reshape(x1)), x2)");
  EXPECT_EQ(result().scale, 0.25);
}

TEST_F(Attend, AScaleAfterTheBiasScalesTheBias) {
  Value* x = scores(s, 3);
  EXPECT_EQ(optimized({mixed(op(Mul, op(Add, {input({1, 2, s, 3}), x}), 0.5))}),
            "attention(x0, x1, x2, mul(x3, 0.5))");
}

TEST_F(Attend, MaskedFillIsABiasEvenInRowsThatItHidesWholly) {
  for (const double fill : {-1e9, kLowest, -HUGE_VAL}) {
    Value* x = scores(s, s);
    optimized({mixed(op(Select, {input({n, 1, s, 1}, DType::Bool), number(fill), x}))});
    EXPECT_TRUE(fired("raise-attention")) << fill;
  }
}

/// Attention over an 8 x 9 grid with SAM's relative positions, and heads merged into the batch.
class AttendOnAGrid : public Attend {
 protected:
  void SetUp() override {
    Attend::SetUp();
    target = Target::gpu();
    options.precision = Precision::FP16;
    target.matrix_alignment = 2;
    sizes.resize(1);
  }

  Value* layer(bool adds_on_the_grid, double scale = 0.5) {
    Value* all = transpose(input({n, kKeys, 3, 2, 2}), {2, 0, 3, 1, 4});
    const auto third = [&](int k) {
      const ir::Slice one{{k, 0, 0, 0}, {1, 1, 1, 1}, {1, 2 * n, kKeys, 2}};
      return reshape(add(one, {reshape(all, {3, 2 * n, kKeys, 2})}), {2 * n, kKeys, 2});
    };
    Value* q = third(0);
    Value* x = op(Mul, matmul(q, transpose(third(1), {0, 2, 1})), scale);
    v = third(2);
    Value* by_row = reshape(matmul(q, weights({2, 8})), {2 * n, 8, 9, 8, 1});
    Value* by_column = masks ? input({2 * n, kKeys, 9}) : matmul(q, weights({2, 9}));
    by_column = reshape(by_column, {2 * n, 8, 9, 1, 9});
    if (!adds_on_the_grid)
      return mixed(op(Add, {x, reshape(op(Add, {by_row, by_column}), x->dims())}));
    Value* grid = reshape(x, {2 * n, 8, 9, 8, 9});
    return mixed(reshape(op(Add, {op(Add, {grid, by_row}), by_column}), x->dims()));
  }

  static constexpr int64_t kKeys = 72;
  bool masks = false;
};

TEST_F(AttendOnAGrid, TheBiasBecomesColumnsHoweverItIsAdded) {
  for (const bool on_the_grid : {false, true}) {
    optimized({layer(on_the_grid, on_the_grid ? 0.3 : 0.5)});
    ASSERT_EQ(found<ir::Attention>().inputs.size(), 3);
    EXPECT_EQ(found<ir::Attention>().inputs[0]->dims(), (Dims{n, 2, kKeys, 2 + 8 + 10}));
  }
}

TEST_F(AttendOnAGrid, ATermThatMayBeAMaskStaysABias) {
  masks = true;
  optimized({layer(true)});
  EXPECT_EQ(found<ir::Attention>().inputs.size(), 4);
}

TEST_F(AttendOnAGrid, WithoutHalvesTheBiasStays) {
  options.precision = Precision::FP32;
  optimized({layer(false)});
  EXPECT_EQ(found<ir::Attention>().inputs.size(), 4);
}

TEST_F(Attend, ASoftmaxOverRegroupedScoresIsNoAttention) {
  Value* x = reshape(scores(4, 6), {n, 2, 6, 4});
  optimized({matmul(softmax(x), input({n, 2, 4, 3}))});
  EXPECT_FALSE(fired("raise-attention"));
}

TEST_F(Attend, SwinAddsASecondMaskInFiveDimensions) {
  Value *q = input({n * 3, 2, 4, 4}), *k = input({n * 3, 2, 4, 4});
  v = input({n * 3, 2, 4, 4});
  Value* x = reshape(op(Add, {matmul(q, k), weights({1, 2, 4, 4})}), {n, 3, 2, 4, 4});
  x = reshape(op(Add, {x, weights({1, 3, 1, 4, 4})}), {n * 3, 2, 4, 4});
  EXPECT_EQ(optimized({mixed(x)}), "attention(x0, transpose(x1), x2, reshape(broadcast(c)))");
}

TEST_F(Attend, RanksTwoAndThree) {
  v = input({s, 3});
  Value* x = input({s, 4});
  optimized({mixed(matmul(x, transpose(x, {1, 0})))});
  EXPECT_TRUE(fired("raise-attention"));

  const auto merged = [&] { return reshape(input({n, 2, s, 4}), {2 * n, s, 4}); };
  Value *q = merged(), *k = merged();
  v = merged();
  EXPECT_EQ(optimized({reshape(mixed(matmul(q, transpose(k, {0, 2, 1}))), {n, 2, s, 4})}),
            "attention(x0, x1, x2)");
}

TEST_F(Attend, RepeatedKeysAndValuesAreShared) {
  const auto repeated = [&] {
    return reshape(broadcast(reshape(input({n, 2, s, 4}), {n, 2, 1, s, 4}), {n, 2, 3, s, 4}),
                   {n, 6, s, 4});
  };
  Value *q = input({n, 6, s, 4}), *k = repeated();
  v = repeated();
  EXPECT_EQ(optimized({mixed(matmul(q, op(Mul, transpose(k, {0, 1, 3, 2}), 0.5)))}),
            "attention(x0, x1, x2)");

  q = input({n, 2, 3, s, 4});
  k = input({n, 2, 1, 4, s});
  v = input({n, 2, 1, s, 4});
  optimized({mixed(matmul(q, k))});
  EXPECT_EQ(found<ir::Attention>().inputs[1]->dims(), (Dims{n, 2, s, 4}));
}

TEST_F(Attend, TiledHeadsAreNotGroups) {
  Value* q = input({n, 6, s, 4});
  v = reshape(broadcast(input({n, 1, 2, s, 4}), {n, 3, 2, s, 4}), {n, 6, s, 4});
  optimized({add(ir::Attention{}, {q, v, v})});
  EXPECT_FALSE(fired("group-queries"));
}

TEST_F(Attend, CausalMasksInEverySpelling) {
  Value* x = scores(s, past + s);
  EXPECT_TRUE(is_causal(mixed(op(Add, {x, as_bias(triangle(s, past + s, past), kLowest)}))));
  x = scores(5, 5);
  Value* hidden = op(Sub, {number(1), cast(triangle(5, 5, 0), DType::F32)});
  EXPECT_TRUE(is_causal(mixed(op(Add, {x, op(Mul, hidden, kLowest)}))));
  x = scores(s, past + s);
  Value* buffer = add(ir::Slice{{past, 0}, {1, 1}, {s, past + s}}, {triangle(128, 128, 0)});
  EXPECT_TRUE(is_causal(mixed(op(Select, {buffer, x, number(kLowest)}))));
  x = scores(s, s);
  const Dims at = indices_over({s, s});
  Value* upper = add(ir::Remap{{s, s}, at, {less_than(at[0], at[1])}},
                     {broadcast(number(-INFINITY), {s, s}), number(0)});
  EXPECT_TRUE(is_causal(mixed(op(Add, {x, upper}))));
}

TEST_F(Attend, OtherTrianglesStayMasks) {
  const auto stays = [&](const Size& queries, const Size& keys, const Size& offset, double fill) {
    Value* x = scores(queries, keys);
    optimized({mixed(op(Add, {x, as_bias(triangle(queries, keys, offset), fill)}))});
    return found<ir::Attention>().inputs.size() == 4 && !result().causal;
  };
  EXPECT_TRUE(stays(s, s, 1, -INFINITY));
  EXPECT_TRUE(stays(3, 5, 0, -INFINITY)) << "aligned at the top left";
  EXPECT_TRUE(stays(s, s, 0, -5));
  EXPECT_TRUE(stays(5, 3, -2, kLowest)) << "the first rows are means, not NaN";
}

TEST_F(Attend, LookAlikesStay) {
  const auto stays = [&](const Values& results) {
    return optimized(results).find("attention") == std::string::npos;
  };
  Value* x = scores(3, 3);
  EXPECT_TRUE(stays({matmul(add(ir::Softmax{2}, {x}), v)}));
  x = scores(3, 3);
  EXPECT_TRUE(stays({matmul(add(ir::Softmax{3, true}, {x}), v)}));
  EXPECT_TRUE(stays({mixed(op(Tanh, {scores(3, 3)}))}));
  EXPECT_TRUE(stays({mixed(op(Mul, {scores(3, 3), weights({3})}))}));
  x = scores(3, 3);
  EXPECT_TRUE(stays({mixed(op(Select, {input({3, 3}, DType::Bool), x, number(-5)}))}));
  x = softmax(scores(3, 3));
  EXPECT_TRUE(stays({matmul(x, v), x})) << "the weights are wanted too";
  x = softmax(scores(3, 3));
  EXPECT_TRUE(stays({matmul(op(Select, {op(IsNan, {x}), number(1), x}), v)}));
  x = softmax(scores(3, 3));
  EXPECT_TRUE(stays({matmul(cast(cast(x, DType::F16), DType::F32), v)}));
}

}  // namespace
}  // namespace plumb::rewrite::test
