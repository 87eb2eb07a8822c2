#pragma once

#include <span>
#include <vector>

#include "plumb/tensor.h"

namespace plumb::reference {

/// One term of an interpolation along one axis.
struct Tap {
  int64_t index;
  double weight;
};
using Taps = std::vector<Tap>;

/// The samples around the coordinate `x`, with a filter made wider by `stretch`. Their indices may
/// lie outside the image. A coordinate that is not finite, or absurdly far, has none.
Taps linear_taps(double x, double stretch = 1);
Taps cubic_taps(double x, double a, double stretch = 1);

/// The weighted sum of an image's elements, with taps for each axis. Outside it is zero.
double interpolate(const double* image, std::span<const int64_t> shape, std::span<const Taps> axes);

}  // namespace plumb::reference
