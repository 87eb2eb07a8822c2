#pragma once

#include "backend/cuda/tactic.h"

/// Matrix products and convolutions on Hopper's tensor cores; docs/internals/hopper.md describes
/// the kernel.
namespace plumb::backend::cuda::hopper {

/// Every way to run an fp16 or bf16 MatMul or Conv step on sm_90, whose sources need the target
/// sm_90a. Empty for any other step or GPU, and for operands that the copy engine cannot address.
KernelTactics tactics(const Problem& problem);

}  // namespace plumb::backend::cuda::hopper
