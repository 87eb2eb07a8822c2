#pragma once

#include "backend/cpu/tile/code_maps.h"

namespace plumb::backend::cpu {

/// Adds to `joined` the runs of additions, subtractions and multiplications, as in the end of a
/// norm, that one pass over a tile can do. They give the same bits.
void join_chains(const plan::Kernel& kernel, std::vector<std::optional<JoinedMap>>& joined);

}  // namespace plumb::backend::cpu
