#pragma once

#include "backend/cuda/decoding/decoding.h"

namespace plumb::backend::cuda::decoding {

inline constexpr const char* kJoinedMatvec = "matvec-joined";
inline constexpr const char* kJoinedElementwise = "elementwise-joined";

/// Whether a block has the shared memory for so many products like this one.
bool fits_matvec(const plan::MatMul& work, int products, const Gpu& gpu);
/// The steps are a norm or none, and then one or two products.
std::unique_ptr<KernelTactic> matvec(std::span<const Problem> steps);
std::unique_ptr<KernelTactic> side_by_side(std::span<const Problem> steps);

/// Appends the arguments of the step at this position of the run, each of which has its own flag
/// for an overflow.
void append_arguments(std::vector<Argument> arguments, size_t position, std::vector<Argument>& to);

}  // namespace plumb::backend::cuda::decoding
