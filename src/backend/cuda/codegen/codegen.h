#pragma once

#include "backend/cuda/tactic.h"

/// CUDA source for the kernel IR, and for the steps that need no tensor cores.
namespace plumb::backend::cuda::codegen {

/// For every step but Attention and Recurrent, at least one of these binds at any size. Those for
/// MatMul and Conv are a plain tiled one, and faster ones for depthwise convolutions and products
/// with few rows.
KernelTactics tactics(const Problem& problem);

}  // namespace plumb::backend::cuda::codegen
