#include "plan/coordinates.h"

#include <gtest/gtest.h>

namespace plumb::plan {
namespace {

TEST(Coordinates, AReshapeKeepsEachElementsRowMajorPosition) {
  const Size n = Size::symbol(0, "n");
  const std::vector<Dims> shapes{{n, 12},         {12 * n},   {n, 3, 4},    {3, n, 4},
                                 {1, 2, n, 6, 1}, {2 * n, 6}, {4, 1, 3 * n}};
  const Bindings sizes{5};
  for (const Dims& from : shapes) {
    for (const Dims& to : shapes) {
      const Dims mapped = reshape_coordinates(indices_over(from), from, to);
      const Shape extents = evaluate(from, sizes);
      for (int64_t position = 0; position < 60; ++position) {
        Shape index(from.size());
        for (int64_t k = std::ssize(from) - 1, rest = position; k >= 0; rest /= extents[k--]) {
          index[k] = rest % extents[k];
        }
        int64_t found = 0;
        for (size_t k = 0; k < to.size(); ++k) {
          const int64_t coordinate = mapped[k].evaluate(sizes, index);
          ASSERT_LT(coordinate, to[k].evaluate(sizes));
          found = found * to[k].evaluate(sizes) + coordinate;
        }
        ASSERT_EQ(found, position) << to_string(from) << " to " << to_string(to);
      }
    }
  }
}

TEST(Coordinates, AReshapeLeavesUntouchedDimensionsFreeOfDivision) {
  const Dims from{Size::symbol(0, "batch"), Size::symbol(1, "tokens"), 12, 64};
  const Dims index = indices_over(from);
  const Dims expected{index[0], index[1], index[2] * 64 + index[3]};
  EXPECT_EQ(reshape_coordinates(index, from, {from[0], from[1], 768}), expected);
}

}  // namespace
}  // namespace plumb::plan
