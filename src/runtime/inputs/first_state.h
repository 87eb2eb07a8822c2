#pragma once

#include "runtime/engine/engine_state.h"

namespace plumb::runtime {

/// The shape that a state input has before the first call, whose other inputs have the `given`
/// shapes. A cache is empty, and the batch is that of those inputs.
Shape first_state_shape(EngineState& engine, size_t input, const Shapes& given);

}  // namespace plumb::runtime
