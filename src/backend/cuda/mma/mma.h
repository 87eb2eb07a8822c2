#pragma once

#include "backend/cuda/tactic.h"

/// Matrix products and convolutions with the instructions that all GPUs from sm_75 on have;
/// docs/internals/mma.md describes the kernel.
namespace plumb::backend::cuda::mma {

/// Every way to run a MatMul or Conv step. Empty for any other step, and for operands that the GPU
/// has no instruction for.
KernelTactics tactics(const Problem& problem);

}  // namespace plumb::backend::cuda::mma
