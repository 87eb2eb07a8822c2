#pragma once

#include "plumb/bench.h"

/// Whole jobs, from a new context. Each gives the milliseconds of each call by the wall clock.
namespace plumb::runtime {

/// The `prompt` is not timed. Each later call's inputs come from the host, and its outputs go
/// there.
std::vector<double> time_generation(const Engine& engine, const Tensors& prompt,
                                    const BenchOptions& options, const Monitor& monitor);

std::vector<double> time_random_shapes(const Engine& engine, const BenchOptions& options,
                                       const Monitor& monitor);

}  // namespace plumb::runtime
