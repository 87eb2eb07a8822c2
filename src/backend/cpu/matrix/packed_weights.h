#pragma once

#include "backend/cpu/routines.h"

namespace plumb::backend::cpu {

/// For a product that has WeightScales.
std::unique_ptr<Routine> compile_with_packed_weights(const plan::MatMul& step,
                                                     const Resources& resources);

}  // namespace plumb::backend::cpu
