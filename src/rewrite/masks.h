#pragma once

#include "rewrite/match.h"

/// What can be known of a tensor's elements from their positions alone.
namespace plumb::rewrite {

/// value[coordinates] as an expression, if the value is made of ranges and sizes.
std::optional<Size> integer_at(const Value* value, const Dims& coordinates);

/// An element that takes one of two values.
struct TwoValued {
  std::optional<Condition> where;  ///< None if it is always `inside`.
  double inside = 0;
  double outside = 0;
};

/// value[coordinates], if one condition on the coordinates settles it: a comparison of ranges, a
/// triangle, or any elementwise work on such masks.
std::optional<TwoValued> two_valued_at(const Value* value, const Dims& coordinates);

}  // namespace plumb::rewrite
