#include "core/size.h"

#include <gtest/gtest.h>

#include "plumb/error.h"

namespace plumb {

void PrintTo(const Size& size, std::ostream* out) { *out << size.str(); }

namespace {

const Size kB = Size::symbol(0, "batch");
const Size kS = Size::symbol(1, "s");
const Size kH = Size::symbol(2, "h");
const Size kW = Size::symbol(3, "w");

/// Constant, symbolic, and what strided convolutions and concatenations make of symbols.
std::vector<Dims> shapes() {
  return {{3, 8, 5},
          {kB, kS, 12},
          {kB, kH, kW},
          {4, kH + 1, kW + 2},
          {kB, floor_div(kH + 1, 2), floor_div(kW, 2) + 1},
          {kB, kS + kH, 64}};
}

Size flatten(const Dims& coordinates, const Dims& dims) {
  const Dims strides = row_major_strides(dims);
  Size flat;
  for (size_t k = 0; k < dims.size(); ++k) flat += coordinates[k] * strides[k];
  return flat;
}

Dims unflatten(const Size& flat, const Dims& dims) {
  const Dims strides = row_major_strides(dims);
  Dims coordinates;
  for (size_t k = 0; k < dims.size(); ++k) {
    coordinates.push_back(mod(floor_div(flat, strides[k]), dims[k]));
  }
  return coordinates;
}

TEST(Size, PaddingToAWindowGivesAMultipleOfIt) {
  EXPECT_EQ(kH + mod(7 - mod(kH, 7), 7), 7 * floor_div(kH + 6, 7));
  EXPECT_EQ(kH + mod(kH, 2), 2 * floor_div(kH + 1, 2));
  EXPECT_EQ(kH - mod(kH, 4), 4 * floor_div(kH, 4));
}

TEST(Size, AChainThatUsesEachLinkTwiceIsWalkedOnce) {
  const auto chain = [](Size size) {
    for (int k = 0; k < 80; ++k) size = floor_div(size + mod(size, 5 + k % 3) * 3, 2) + 9;
    return size;
  };
  EXPECT_EQ(chain(kH).evaluate({0, 0, 1000}), chain(1000).constant());
  EXPECT_EQ(chain(kH).symbol_ids(), std::vector{2});
  EXPECT_EQ(chain(kH), chain(kH));
  EXPECT_NE(chain(kH), chain(kW));
  EXPECT_LT(chain(kH).str().size(), 1000U);
}

TEST(Size, SplittingAFlattenedIndexGivesItsCoordinatesBack) {
  for (const Dims& dims : shapes()) {
    const Dims indices = indices_over(dims);
    EXPECT_EQ(unflatten(flatten(indices, dims), dims), indices) << to_string(dims);
  }
}

TEST(Size, FlatteningASplitIndexGivesItBack) {
  for (const Dims& dims : shapes()) {
    const Size flat = Size::index(0, product(dims));
    EXPECT_EQ(flatten(unflatten(flat, dims), dims), flat) << to_string(dims);
  }
}

TEST(Size, ReshapesThatDoNotNestStillCompose) {
  const Dims from{6, 10, 14};
  const Dims to{4, 15, 2, 7};
  const Size flat = flatten(indices_over(from), from);
  EXPECT_EQ(flatten(unflatten(flat, to), to), flat);
}

TEST(Size, DigitsJoinUnderACommonFactor) {
  const Size x = Size::index(0, kS);
  EXPECT_EQ(floor_div(x, 7) * 7 * kW + mod(x, 7) * kW, x * kW);
  EXPECT_EQ(mod(floor_div(x, 4), 3) * 4 + mod(x, 4), mod(x, 12));
  EXPECT_EQ(floor_div(x, kW) * (kW + 2) + mod(x, kW), x + 2 * floor_div(x, kW));
}

TEST(Size, NestedDivisionsMerge) {
  EXPECT_EQ(floor_div(floor_div(kS, 4), kW), floor_div(kS, 4 * kW));
  EXPECT_EQ(mod(mod(kS, 12), 4), mod(kS, 4));
  EXPECT_EQ(floor_div(mod(kS, 12), 4), mod(floor_div(kS, 4), 3));
}

TEST(Size, CommonFactorsCancel) {
  EXPECT_EQ(floor_div(kB * kS * 768, kB * 64), 12 * kS);
  EXPECT_EQ(floor_div(kB * kS * 6, kB * 4), floor_div(3 * kS, 2));
  const Size i = Size::index(0, kS);
  const Size j = Size::index(1, 8);
  EXPECT_EQ(floor_div(8 * i + j, 64), floor_div(i, 8));
  EXPECT_EQ(mod(8 * i + j, 64), 8 * mod(i, 8) + j);
  EXPECT_EQ(divide_exactly((kH + 1) * (kW + 2) * 3, kW + 2), 3 * kH + 3);
  EXPECT_EQ(divide_exactly(kH * kW + 1, kW), std::nullopt);
}

TEST(Size, EqualConvolutionSizesCompareEqual) {
  const auto halved = [](const Size& x) { return floor_div(x - 1, 2) + 1; };
  EXPECT_EQ(halved(kH), floor_div(kH + 1, 2));
  EXPECT_EQ(halved(kH), ceil_div(kH, 2));
  EXPECT_EQ(halved(halved(halved(kH))), ceil_div(kH, 8));
}

TEST(Size, MinAndMaxAreResolvedAndCanonical) {
  EXPECT_EQ(min(kS, INT64_MAX), kS);
  EXPECT_EQ(max(kS, INT64_MIN), kS);
  EXPECT_EQ(max(kS + INT64_MIN, 0), 0);
  EXPECT_EQ(min(kS + kH, kS + kW + 1), kS + 1 + min(kW, kH - 1));
  EXPECT_EQ(min(min(kS, 8), 4), min(kS, 4));
  EXPECT_EQ(max(kS - min(kS, 3), 0), kS - min(kS, 3));
  EXPECT_EQ(min(floor_div(kS, 2), kS), floor_div(kS, 2));
  EXPECT_EQ(min(Size::index(0, kS), kS - 1), Size::index(0, kS));
}

TEST(Size, ConditionsUseSymbolicExtents) {
  const Size i = Size::index(0, kH * kS);
  const Size j = Size::index(1, kW);
  EXPECT_EQ(less_than(floor_div(i, kS) * kW + j, kH * kW).decided(), true);
  EXPECT_EQ(at_least(j, kW).decided(), false);
  EXPECT_EQ(less_than(j + 1, kW).decided(), std::nullopt);
  EXPECT_EQ(less_than(2 * Size::index(0, ceil_div(kH, 2)), kH).decided(), true);
  EXPECT_EQ(less_than(floor_div(Size::index(0, 2 * kH), 2), kH).decided(), true);
  EXPECT_EQ(equal_to(2 * kS, 7).decided(), false);
  EXPECT_EQ(at_least(kS, 1).decided(), std::nullopt);
}

TEST(Size, StridesAreFoundOnlyWhereAnIndexIsLinear) {
  const Size i = Size::index(0, kS);
  const Size j = Size::index(1, 64);
  const Size offset = i * (kW + 2) + floor_div(j, 4);
  EXPECT_EQ(offset.stride_along(0), kW + 2);
  EXPECT_EQ(offset.stride_along(1), std::nullopt);
  EXPECT_EQ(offset.stride_along(2), 0);
  EXPECT_EQ(offset.symbol_ids(), std::vector{3});
  EXPECT_EQ(offset.index_ids(), (std::vector{0, 1}));
}

TEST(Size, DivisionByZeroGivesZeroAndOverflowThrows) {
  EXPECT_EQ(floor_div(kS, kB).evaluate({0, 5}), 0);
  EXPECT_EQ(ceil_div(kS, kB).evaluate({0, 5}), 0);
  EXPECT_EQ(mod(kS, kB).evaluate({0, 5}), 0);
  EXPECT_THROW((kB * kS).evaluate({kMaxExtent, kMaxExtent}), InputError);
}

TEST(Size, OpaqueFunctionsFoldOnceTheirArgumentsAreKnown) {
  const auto triple = [](std::span<const int64_t> x) { return 3 * x[0]; };
  const Size size = Size::opaque("triple", {kS + 1}, triple, {0, kMaxExtent});
  EXPECT_EQ(size, Size::opaque("triple", {1 + kS}, triple, {0, kMaxExtent}));
  EXPECT_EQ(size.with_symbols({0, 4}), 15);
}

TEST(Size, PrintsAsPeopleWrite) {
  EXPECT_EQ((kB * 2 + 1).str(), "2*batch + 1");
  EXPECT_EQ((5 - kS).str(), "5 - s");
  EXPECT_EQ((3 * ceil_div(kH, 2)).str(), "3*((h + 1)//2)");
  EXPECT_EQ(less_than(kS, 513).str(), "s <= 512");
  EXPECT_EQ(to_string(Dims{kB, 3}), "[batch, 3]");
}

}  // namespace
}  // namespace plumb
