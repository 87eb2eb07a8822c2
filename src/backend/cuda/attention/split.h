#pragma once

#include "backend/cuda/tactic.h"

namespace plumb::backend::cuda::attention {

/// For one query in each head, as in decoding, with the keys split across blocks. They bind at no
/// other number of queries.
KernelTactics split_tactics(const Problem& problem);

}  // namespace plumb::backend::cuda::attention
