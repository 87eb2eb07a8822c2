#pragma once

#include "backend/cuda/tactic.h"

/// Fused attention, which never stores its scores.
namespace plumb::backend::cuda::attention {

/// Empty for any step but Attention. The first is in fp32 throughout and binds at any size. The
/// rest use tensor cores, for fp16 and bf16 with static head sizes up to 256.
KernelTactics tactics(const Problem& problem);

}  // namespace plumb::backend::cuda::attention
