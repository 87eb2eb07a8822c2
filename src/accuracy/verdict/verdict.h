#pragma once

#include <map>
#include <string>
#include <vector>

#include "plumb/accuracy.h"

namespace plumb::accuracy {

/// The absolute errors that rounding explains in one tensor.
struct Floor {
  double largest = 0;
  double rms = 0;
};

inline bool any_set(const Limits& limits) { return limits.tolerance || limits.atol || limits.rtol; }

/// Compares, and decides by the limits or, if none is set, by the floor.
Comparison assess(const Tensor& got, const Tensor& exact, const Limits& limits, const Floor& floor);

/// The error in units of its floor, by the worse of the two measures.
double floor_ratio(const Comparison& comparison);

struct Verdict {
  std::map<std::string, Comparison> tensors;
  std::vector<Tie> ties;

  bool passed() const;
  /// The largest of the float tensors'.
  double error() const;
  double l2_error() const;
  /// The first reason for failing, or nothing.
  std::string failure() const;
};

/// Whether `a` is a worse result than `b`.
bool is_worse(const Comparison& a, const Comparison& b);

}  // namespace plumb::accuracy
