#include "backend/cuda/weight_only/weight_only.h"

#include "backend/cuda/weight_only/kernels.h"

namespace plumb::backend::cuda::weight_only {

KernelTactics tactics(const Problem& problem, const DenseTactics& dense) {
  const std::optional<Format> format = format_of(problem);
  if (!format || problem.gpu.architecture < 80) return {};
  KernelTactics all = direct_tactics(problem, *format);
  // Fp32 has no dense kernel that beats the direct one.
  if (is_half(format->activations))
    std::ranges::move(expanding_tactics(problem, *format, dense), std::back_inserter(all));
  return all;
}

}  // namespace plumb::backend::cuda::weight_only
