#pragma once

#include <span>

#include "backend/cuda/tactic.h"

/// Kernels for the steps of a decoder, which are too short to hide a launch or a trip to memory.
/// The plan says which steps may share one (plan/fusion/joins.h).
namespace plumb::backend::cuda::decoding {

/// What stands for the tactic of a step whose work the one before it does.
inline constexpr const char* kFollower = "joined";

/// For a product that plan::is_matvec() takes; else empty.
KernelTactics matvec_tactics(const Problem& problem);

/// The sizes at which joined steps run as one kernel. Nothing if they never do on this GPU, or the
/// user has switched that kernel off.
std::optional<Condition> when_joined(std::span<const plan::Step> steps, const Gpu& gpu);

/// The one kernel, which binds wherever that condition holds.
std::unique_ptr<KernelTactic> joined_tactic(std::span<const Problem> steps);

}  // namespace plumb::backend::cuda::decoding
