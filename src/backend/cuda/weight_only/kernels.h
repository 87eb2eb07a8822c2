#pragma once

#include "backend/cuda/weight_only/format.h"
#include "backend/cuda/weight_only/weight_only.h"

namespace plumb::backend::cuda::weight_only {

KernelTactics direct_tactics(const Problem& problem, const Format& format);
KernelTactics staged_tactics(const Problem& problem, const Format& format);
KernelTactics expanding_tactics(const Problem& problem, const Format& format);

}  // namespace plumb::backend::cuda::weight_only
