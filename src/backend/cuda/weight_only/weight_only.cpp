#include "backend/cuda/weight_only/weight_only.h"

#include <algorithm>

#include "backend/cuda/weight_only/kernels.h"

namespace plumb::backend::cuda::weight_only {

KernelTactics tactics(const Problem& problem) {
  const std::optional<Format> format = format_of(problem);
  if (!format) return {};
  KernelTactics all = direct_tactics(problem, *format);
  std::ranges::move(staged_tactics(problem, *format), std::back_inserter(all));
  std::ranges::move(expanding_tactics(problem, *format), std::back_inserter(all));
  return all;
}

}  // namespace plumb::backend::cuda::weight_only
