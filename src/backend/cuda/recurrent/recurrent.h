#pragma once

#include "backend/cuda/tactic.h"

/// Kernels for plan::Recurrent.
namespace plumb::backend::cuda::recurrent {

/// A launch for each step. It runs at any size, and no block waits for another.
KernelTactics stepwise_tactics(const Problem& problem);

/// One launch for all steps, with the weights in registers. None if they do not fit.
KernelTactics persistent_tactics(const Problem& problem);

}  // namespace plumb::backend::cuda::recurrent
