#pragma once

#include <cmath>

namespace plumb::ir {

/// ScalarOp::Min and Max, which are IEEE 754's: NaN wins, and -0 is less than 0.
template <class T>
T ieee_minimum(T a, T b) {
  return a < b || std::isnan(a) || (a == b && std::signbit(a)) ? a : b;
}
template <class T>
T ieee_maximum(T a, T b) {
  return a > b || std::isnan(a) || (a == b && std::signbit(b)) ? a : b;
}

}  // namespace plumb::ir
