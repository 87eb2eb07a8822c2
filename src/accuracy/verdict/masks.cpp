#include "accuracy/verdict/masks.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace plumb::accuracy {
namespace {

/// In powers of two: masks are at least 512, and at least 32 times any other value.
constexpr int kLeastExponent = 9;
constexpr int kGap = 6;
/// Values past this are masks even if all the others are 0.
constexpr double kSurelyMask = 1e20;

}  // namespace

double masks_begin(const Tensor& exact) {
  if (!is_float(exact.dtype())) return HUGE_VAL;
  const Tensor wide = exact.to(DType::F64);
  constexpr double kLeast = 1 << kLeastExponent;
  double ordinary = 0;
  std::vector<bool> large(std::numeric_limits<double>::max_exponent);
  for (const double value : wide.values<double>()) {
    const double magnitude = std::abs(value);
    if (magnitude < kLeast) ordinary = std::max(ordinary, magnitude);
    if (magnitude >= kLeast && std::isfinite(magnitude)) large[std::ilogb(magnitude)] = true;
  }
  for (int exponent = kLeastExponent; exponent < std::ssize(large); ++exponent) {
    if (!large[exponent]) continue;
    const double magnitude = std::ldexp(1.0, exponent);
    if (ordinary > 0 ? exponent - std::ilogb(ordinary) >= kGap : magnitude > kSurelyMask)
      return magnitude;
    ordinary = magnitude;
  }
  return HUGE_VAL;
}

}  // namespace plumb::accuracy
