#pragma once

#include <string>

#include "backend/cuda/tactic.h"

namespace plumb::backend::cuda::attention {

/// The two wgmma instructions of Hopper's attention, whose operand lists depend on the tile:
///
///   multiply_keys(scores, q, k, accumulate)        scores (64 x keys) += q (64 x 16) k' (16 x
///   keys) multiply_values(sums, weights, v, accumulate)  sums (64 x columns) += weights (64 x 16)
///   v
///
/// q, k and v are descriptors of shared memory; the weights are four registers.
std::string products_source(DType type, int keys, int columns);

}  // namespace plumb::backend::cuda::attention
