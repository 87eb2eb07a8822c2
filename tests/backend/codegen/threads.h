#pragma once

#include <functional>

#include "backend/codegen/shim/machine.h"

namespace plumb::backend::cuda::testing {

/// Runs `thread` as each thread of one block, switching between them at barriers and shuffles. It
/// sets the machine's thread number and callbacks. Throws if the threads of a warp part ways at a
/// shuffle, or if none calls grid_wait().
void run_block(Machine& machine, bool backwards, const std::function<void()>& thread,
               const std::function<void()>& on_wait);

}  // namespace plumb::backend::cuda::testing
