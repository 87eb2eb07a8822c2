#pragma once

#include <vector>

#include "runtime/tools/observe.h"

namespace plumb::accuracy {

using Sizes = std::vector<int64_t>;

/// Values of the free sizes at which faults are likeliest, with no repeats: the typical ones, the
/// corners, all sizes moving together through the powers of two that divide the tactics' buckets,
/// and each moving alone. Those between the corners are odd.
std::vector<Sizes> sweep_sizes(const std::vector<runtime::FreeSize>& sizes);

/// The shapes of such a sweep that the model accepts. A size that no profile bounds goes to a
/// little over twice its typical value.
std::vector<Shapes> sweep_shapes(const Engine& engine);

}  // namespace plumb::accuracy
