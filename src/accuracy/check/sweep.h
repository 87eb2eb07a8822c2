#pragma once

#include <optional>
#include <vector>

#include "runtime/tools/observe.h"

namespace plumb::accuracy {

/// A value for each of an engine's free sizes.
using Sizes = std::vector<int64_t>;

/// The sizes at which faults are likeliest, with no repeats, in the order of their worth:
///  1. the typical sizes;
///  2. the smallest corner, where axes of one element take other paths;
///  3. small odd sizes that all differ, which show a mixed-up axis or a wrong stride;
///  4. the largest corner;
///  5. all sizes moving together through the powers of two that divide the tactics' buckets;
///  6. the other corners;
///  7. each size moving alone through those buckets.
/// Sizes between the corners are odd.
std::vector<Sizes> sweep_sizes(const std::vector<runtime::FreeSize>& sizes);

/// An engine's free sizes around typical shapes, with the ranges to sweep. A size that no profile
/// bounds goes to a little over twice its typical value.
std::vector<runtime::FreeSize> swept_sizes(const Engine& engine, const Shapes& typical);

/// The shapes at the point if the model takes them, or else at a point nearby, rounded to ever
/// larger powers of two. This may compile a further plan.
std::optional<Shapes> nearest_valid_shapes(const Engine& engine,
                                           const std::vector<runtime::FreeSize>& sizes,
                                           const Sizes& point);

}  // namespace plumb::accuracy
