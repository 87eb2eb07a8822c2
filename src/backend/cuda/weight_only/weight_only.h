#pragma once

#include "backend/cuda/tactic.h"

/// Products of float activations with weights that stay on the device as int4 or int8 codes.
namespace plumb::backend::cuda::weight_only {

/// None unless the step is a MatMul with `scales`. Some multiply the codes as they are, at the
/// speed of memory if the rows are few. The others expand them into the workspace for a dense
/// kernel.
KernelTactics tactics(const Problem& problem);

}  // namespace plumb::backend::cuda::weight_only
