#pragma once

#include "runtime/engine/engine_state.h"

namespace plumb::runtime {

/// A GPU's tensor cores sit idle in a build that was given no precision. If that costs much, notes
/// what fp16 would gain, and how to check it.
void hint_at_fp16(const EngineState& engine, const Monitor& monitor);

}  // namespace plumb::runtime
