#include "reference/interpolate.h"

#include <cmath>
#include <functional>
#include <numeric>

namespace plumb::reference {
namespace {

template <class Filter>
Taps filter_taps(double x, double radius, double stretch, const Filter& filter) {
  Taps taps;
  if (!(std::abs(x) < 1e15)) return taps;
  const auto first = static_cast<int64_t>(std::floor(x - radius * stretch)) + 1;
  for (int64_t i = first; static_cast<double>(i) < x + radius * stretch; ++i) {
    const double weight = filter(std::abs(static_cast<double>(i) - x) / stretch);
    if (weight != 0) taps.push_back({i, weight});
  }
  return taps;
}

}  // namespace

Taps linear_taps(double x, double stretch) {
  return filter_taps(x, 1, stretch, [](double d) { return 1 - d; });
}

Taps cubic_taps(double x, double a, double stretch) {
  return filter_taps(x, 2, stretch, [a](double d) {
    return d < 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (d - 1) * (d - 2) * (d - 2);
  });
}

double interpolate(const double* image, std::span<const int64_t> shape,
                   std::span<const Taps> axes) {
  if (axes.empty()) return *image;
  const int64_t stride =
      std::accumulate(shape.begin() + 1, shape.end(), int64_t{1}, std::multiplies());
  double total = 0;
  for (const auto [index, weight] : axes[0]) {
    if (index < 0 || index >= shape[0]) continue;
    total += weight * interpolate(image + index * stride, shape.subspan(1), axes.subspan(1));
  }
  return total;
}

}  // namespace plumb::reference
