#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "ir/ops.h"
#include "plumb/error.h"

namespace plumb::ir {
namespace {

using enum ScalarOp;
using Reals = std::vector<double>;

Constant of(const Reals& values, DType dtype = DType::F32) {
  return Constant(Tensor({std::ssize(values)}, values).to(dtype));
}

/// 0, 1, 2, ...
Constant counting(Shape shape, DType dtype = DType::F32) {
  Reals values(element_count(shape));
  std::iota(values.begin(), values.end(), 0);
  return Constant(Tensor(std::move(shape), values).to(dtype));
}

Reals folded(const Op& op, const std::vector<Constant>& operands) {
  const Tensor values = fold(op, operands).read(DType::F64);
  return {values.values<double>().begin(), values.values<double>().end()};
}

TEST(Fold, KeepsFloat64UnderTheDeclaredTypeButACastRounds) {
  const Constant third = fold(Elementwise{Div}, {of({1}, DType::F16), of({3}, DType::F16)});
  EXPECT_EQ(third.dtype(), DType::F16);
  EXPECT_EQ(third.splat(), 1.0 / 3);
  EXPECT_EQ(fold(Cast{DType::BF16}, {third}).splat(), 171.0 / 512);
}

TEST(Fold, IntegersWrapAndNeverTrap) {
  const auto i8 = [](const Reals& values) { return of(values, DType::I8); };
  EXPECT_EQ(folded(Elementwise{Add}, {i8({127}), i8({1})}), Reals{-128});
  EXPECT_EQ(folded(Elementwise{Div}, {i8({-7, 5}), i8({2, 0})}), (Reals{-3, 0}));
  EXPECT_EQ(folded(Elementwise{Mod}, {i8({-7, 7}), i8({3, -3})}), (Reals{2, -2}));
  EXPECT_EQ(folded(Elementwise{Pow}, {i8({3, 2, -1}), i8({4, -1, -3})}), (Reals{81, 0, -1}));
  EXPECT_EQ(folded(Elementwise{ShiftLeft}, {of({3}, DType::U8), of({7, 8}, DType::U8)}),
            (Reals{128, 0}));
  EXPECT_EQ(folded(Elementwise{Div}, {of({-0x1p63}, DType::I64), of({-1}, DType::I64)}),
            Reals{-0x1p63});
}

TEST(Fold, Reductions) {
  EXPECT_EQ(folded(Reduce{ReduceKind::Sum, {0}}, {counting({2, 3})}), (Reals{3, 5, 7}));
  EXPECT_EQ(folded(Reduce{ReduceKind::Variance, {0}}, {of({1e9 - 1, 1e9 + 1}, DType::F64)}),
            Reals{1});
  EXPECT_EQ(folded(Reduce{ReduceKind::ArgMax, {0}}, {of({1, NAN, 5, NAN})}), Reals{1});
  EXPECT_EQ(folded(Reduce{ReduceKind::Max, {0}}, {of({}, DType::I16)}), Reals{-32768});
  EXPECT_EQ(folded(Scan{ReduceKind::Sum, 1}, {counting({2, 3})}), (Reals{0, 1, 3, 3, 7, 12}));
  EXPECT_EQ(folded(MatMul{}, {counting({2, 1, 2}), counting({2, 2})}), (Reals{2, 3, 6, 11}));
}

TEST(Fold, DataMovement) {
  const Constant x = counting({3});
  EXPECT_EQ(folded(Slice{{2}, {-2}, {2}}, {x}), (Reals{2, 0}));
  EXPECT_EQ(folded(Pad{Pad::Mode::Reflect, {2}, {3}}, {x}), (Reals{2, 1, 0, 1, 2, 1, 0, 1}));
  EXPECT_EQ(folded(Pad{Pad::Mode::Wrap, {1}, {1}}, {x}), (Reals{2, 0, 1, 2, 0}));
  EXPECT_EQ(folded(Concat{1}, {counting({2, 1}), counting({2, 2})}), (Reals{0, 0, 1, 1, 2, 3}));
  EXPECT_EQ(folded(Gather{1}, {counting({2, 3}), of({-1, 0}, DType::I32)}), (Reals{2, 0, 5, 3}));
  EXPECT_THROW(fold(Gather{0}, {x, of({3}, DType::I32)}), InputError);
  const Size i = Size::index(0, 4);
  EXPECT_EQ(
      folded(Remap{{4}, {3 - i}, {at_least(i, 1)}}, {x, Constant(DType::F32, Tensor::scalar(0.1))}),
      (Reals{0.1, 2, 1, 0}));
}

TEST(Fold, ALargeTransposeIsARecipeThatKeepsItsNarrowType) {
  const Constant result = fold(Transpose{{0, 3, 2, 1}}, {counting({2, 70, 3, 45}, DType::I16)});
  EXPECT_TRUE(result.is_deferred());
  const Tensor values = result.exact();
  for (int64_t k = 0; k < values.count(); ++k)
    ASSERT_EQ(values.values<int16_t>()[k],
              ((k / 9450 * 70 + k % 70) * 3 + k / 70 % 3) * 45 + k / 210 % 45);
}

TEST(Fold, RecipesThatShareRecipesStayCheapToRead) {
  Constant x = counting({Constant::kSmall + 1});
  for (int k = 0; k < 50; ++k) x = fold(Elementwise{Add}, {x, x});
  EXPECT_EQ(x.read(DType::F64).values<double>()[1], 0x1p50);
}

}  // namespace
}  // namespace plumb::ir
