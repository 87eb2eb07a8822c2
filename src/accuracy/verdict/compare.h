#pragma once

#include <cmath>
#include <vector>

#include "plumb/accuracy.h"

namespace plumb::accuracy {

/// Every figure of a Comparison but its floors and its verdict.
Comparison compare(const Tensor& got, const Tensor& exact);

/// The largest finite magnitude under `limit`.
double largest_magnitude(const Tensor& tensor, double limit);

/// At most `count` elements, from positions that depend on the tensor's size alone.
Tensor sample_of(const Tensor& tensor, int64_t count);

inline bool same_value(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

/// a / b, where 0 / 0 is 0.
inline double ratio(double a, double b) { return a == 0 ? 0 : a / b; }

}  // namespace plumb::accuracy
