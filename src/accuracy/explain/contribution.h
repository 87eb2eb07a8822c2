#pragma once

#include "accuracy/explain/trace.h"

namespace plumb::accuracy {

/// Fills in each kernel's contribution to the error of the outputs (of those that fail, if any),
/// with about `budget` multiply-adds of reference evaluation.
///
/// Let R(k) be the outputs when the first k kernels are the subject's and the rest exact. Then
/// R(0) is the exact result, R(n) the subject's, and R(k + 1) - R(k) is what kernel k adds. Each R
/// costs an evaluation, so they are spent on splitting whichever run of kernels adds most.
void measure_contributions(Trace& trace, double budget);

/// The kernels that add any error, the largest contribution first.
std::vector<size_t> by_contribution(const std::vector<KernelError>& kernels);

}  // namespace plumb::accuracy
