#pragma once

#include <vector>

#include "backend/cuda/hopper/cases.h"

namespace plumb::backend::cuda::mma {

using hopper::Case;

/// The case for this family's tactics, on a GPU of this architecture.
Case on(int architecture, Case c);

/// Whether it multiplies fp8 on a GPU that cannot.
bool lacks_instruction(const Case& c);

/// Ragged in every extent, between them reaching every path of the kernel, and small enough to run
/// on the host.
std::vector<Case> small_cases();

/// Those and the larger ones of Hopper's kernel.
std::vector<Case> all_cases();

}  // namespace plumb::backend::cuda::mma
