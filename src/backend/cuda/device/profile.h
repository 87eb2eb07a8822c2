#pragma once

#include "backend/cuda/device/launch.h"

namespace plumb::backend::cuda {

/// The milliseconds that each step adds to a run in which the steps follow one another.
std::vector<double> time_steps(const Context& context, const Gpu& gpu,
                               std::span<const BoundStep> steps, CUstream stream);

}  // namespace plumb::backend::cuda
