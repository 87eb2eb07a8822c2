#include <algorithm>
#include <numeric>

#include "scene.h"

namespace plumb::rewrite::test {
namespace {

using Simplify = Scene;
using Integers = std::vector<int64_t>;

TEST_F(Simplify, ConstantsFoldInFloat64AndRoundOnce) {
  Value* tiny = op(Sub, op(Add, number(1, DType::F16), 0x1p-12), 1);
  Value* y = op(Mul, {input({3}, DType::F16), tiny});
  EXPECT_EQ(shown({y}), "mul(x0, sub(add(1, 0.0002441), 1))");
  EXPECT_EQ(optimized({y}), "mul(x0, 0.0002441)");
}

TEST_F(Simplify, WithoutFusionOnlyExactWorkOnConstantsFolds) {
  options.fusion = false;
  EXPECT_EQ(optimized({op(Exp, {transpose(weights({2, 3}), {1, 0})})}), "exp(c)");
}

TEST_F(Simplify, LargeBroadcastsAndOuterProductsStayExpressions) {
  EXPECT_EQ(optimized({broadcast(weights({40}), {40, 40})}), "broadcast(c)");
  sizes.clear();
  EXPECT_EQ(optimized({op(Less, {range({2000, 1}, 0), range({2000}, 0)})}), "less(c, c)");
}

TEST_F(Simplify, AConstantIndexOutOfRangeIsLeftToRunTime) {
  sizes.clear();
  EXPECT_EQ(optimized({add(ir::Gather{0}, {weights({3}), number(3, DType::I64)})}), "gather(c, 3)");
}

TEST_F(Simplify, EqualExpressionsAreComputedOnce) {
  Value* x = input({n, 3});
  Value *a = op(Exp, {op(Mul, x, 3)}), *b = op(Exp, {op(Mul, {number(3), x})});
  optimized({a, b, op(Mul, x, 4)});
  EXPECT_EQ(last->results()[0], last->results()[1]);
  EXPECT_EQ(last->results()[0]->producer->sources, (ir::Sources{1, 3}));
  EXPECT_EQ(shown(last->results()), "exp(mul(x0, 3)); exp(mul(x0, 3)); mul(x0, 4)");
}

TEST_F(Simplify, IdentitiesGo) {
  Value* y = op(Neg, {op(Neg, {cast(op(Add, op(Mul, input({n, 3}), 1), -0.0), DType::F32)})});
  EXPECT_EQ(shown({y}), "neg(neg(cast(add(mul(x0, 1), -0))))");
  EXPECT_EQ(optimized({y}), "x0");
  EXPECT_EQ(optimized({add(ir::Concat{0}, {input({0, 3}), input({n, 3})})}), "x1");
}

TEST_F(Simplify, LookAlikesOfIdentitiesStay) {
  EXPECT_EQ(optimized({op(Sub, {number(0), input({3})})}), "sub(0, x0)");
  EXPECT_EQ(optimized({op(Mul, input({3}), 0)}), "mul(x0, 0)");
  EXPECT_EQ(optimized({op(And, input({3}, DType::I32), 1)}), "and(x0, 1)");
  EXPECT_EQ(optimized({transpose(input({3, 3}), {1, 0})}), "transpose(x0)");
  EXPECT_EQ(optimized({add(ir::Slice{{2}, {-1}, {3}}, {input({3})})}), "slice(x0)");
  EXPECT_EQ(optimized({op(Mul, {input({n, 1}), constant(Tensor({2}, std::vector{1.F, 1.F}))})}),
            "broadcast(x0)");
}

TEST_F(Simplify, AddingZeroGoesOnlyWhereItChangesNoSign) {
  EXPECT_EQ(optimized({op(Add, input({4}), 0)}), "add(x0, 0)");
  EXPECT_EQ(optimized({op(Add, op(Abs, {input({4})}), 0)}), "abs(x0)");
}

TEST_F(Simplify, SmallPowersBecomeCheaperOperators) {
  Value* x = op(Abs, {input({4})});
  EXPECT_EQ(optimized({op(Pow, x, 2), op(Div, {number(1), op(Pow, x, 0.5)}), op(Pow, x, 2.5),
                       op(Pow, {number(2), x})}),
            "mul(abs(x0), abs(x0)); rsqrt(abs(x0)); pow(abs(x0), 2.5); pow(2, abs(x0))");
}

TEST_F(Simplify, OnlyLosslessCastsAreSkipped) {
  using enum DType;
  const auto chain = [&](DType from, DType middle, DType to) {
    return optimized({cast(cast(input({50}, from), middle), to)});
  };
  EXPECT_EQ(chain(F16, F32, F16), "x0");
  EXPECT_EQ(chain(Bool, I64, F32), "cast(x0)");
  EXPECT_EQ(chain(I16, I64, U8), "cast(x0)");
  for (const auto [from, middle, to] : {std::array{F32, F16, F32},
                                        {F16, BF16, F32},
                                        {F32, I32, F32},
                                        {I32, F32, I32},
                                        {I8, U8, I32},
                                        {I32, Bool, I32},
                                        {I16, F32, U8},
                                        {U8, I8, F32}})
    EXPECT_EQ(chain(from, middle, to), "cast(cast(x0))");
}

TEST_F(Simplify, ATransposeSpelledWithMergedAxesIsOneTranspose) {
  Value* k =
      reshape(transpose(reshape(input({n, 3, s, 4}), {n * 3, s, 4}), {0, 2, 1}), {n, 3, 4, s});
  EXPECT_EQ(shown({k}), "reshape(transpose(reshape(x0)))");
  EXPECT_EQ(optimized({k}), "transpose(x0)");
  EXPECT_EQ(optimized({transpose(input({n, 1, 3}), {1, 0, 2})}), "reshape(x0)");
}

TEST_F(Simplify, AnyChainOfViewsKeepsItsMeaningAndGetsNoLonger) {
  std::mt19937 random(7);
  sizes.resize(1);
  for (int trial = 0; trial < 300; ++trial) {
    Dims factors{n, 2, 3, 2, 1};
    const auto shape = [&] {
      std::ranges::shuffle(factors, random);
      Dims dims{1};
      for (const Size& factor : factors)
        (random() % 3 ? dims.emplace_back(1) : dims.back()) *= factor;
      return dims;
    };
    Value* y = input(shape());
    for (int step = 0; step < 5; ++step) {
      Axes perm = axes_between(0, y->rank());
      std::ranges::shuffle(perm, random);
      y = random() % 2 ? transpose(y, perm) : reshape(y, shape());
    }
    EXPECT_EQ(optimized({y}).find("transpose(transpose"), std::string::npos);
    EXPECT_LE(last->nodes().size(), 6);
  }
}

TEST_F(Simplify, SlicesReadFromTheSource) {
  Value* y = add(ir::Slice{{3}, {-2}, {2}}, {add(ir::Slice{{1}, {3}, {4}}, {input({12})})});
  EXPECT_EQ(shown({y}), "slice(slice(x0))");
  EXPECT_EQ(optimized({y}), "slice(x0)");
  Value* both = add(ir::Concat{0}, {input({n}), input({4})});
  EXPECT_EQ(optimized({add(ir::Slice{{n + 1}, {1}, {2}}, {both}),
                       add(ir::Slice{{n - 1}, {1}, {2}}, {both})}),
            "slice(x1); slice(concat(x0, x1))");
}

TEST_F(Simplify, AGatherOfEvenlySpacedPositionsIsASlice) {
  const auto gather = [&](const Size& extent, const Integers& at) {
    return optimized(
        {add(ir::Gather{1}, {input({2, extent}), constant(Tensor({std::ssize(at)}, at))})});
  };
  EXPECT_EQ(gather(s, {-1}), "slice(x0)");
  EXPECT_EQ(gather(6, {5, 3, 1}), "slice(x0)");
  EXPECT_EQ(gather(6, {0, 1, 3}), "gather(x0, c)");
  EXPECT_EQ(gather(6, {-1, 0, 1}), "gather(x0, c)");
  EXPECT_EQ(gather(s, {2}), "gather(x0, 2)") << "s may be too short";
}

TEST_F(Simplify, BroadcastsSinkBelowArithmeticAndViews) {
  Value* mask = broadcast(input({n, 1, s}, DType::Bool), {n, s, s});
  Value* y = reshape(op(Mul, cast(mask, DType::F32), 3), {n, 1, s, s});
  EXPECT_EQ(shown({y}), "reshape(mul(cast(broadcast(x0)), 3))");
  EXPECT_EQ(optimized({y}), "broadcast(reshape(mul(cast(x0), 3)))");
  EXPECT_EQ(optimized({reshape(broadcast(input({n, 1}), {n, 3}), {3 * n})}),
            "reshape(broadcast(x0))");
}

TEST_F(Simplify, AComparisonWithOneOutcomeIsDecided) {
  Value* always = op(LessEqual, {number(0, DType::I64), range({s, 1}, 0, past)});
  EXPECT_EQ(optimized({op(And, {always, input({s}, DType::Bool)})}), "broadcast(x0)");
  EXPECT_EQ(optimized({op(Less, {number(0, DType::I64), range({s}, 0)})}), "less(0, iota)");
}

}  // namespace
}  // namespace plumb::rewrite::test
