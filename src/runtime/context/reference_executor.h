#pragma once

#include "runtime/context/executor.h"

namespace plumb::runtime {

/// Evaluates the source graph in float64, on the host.
std::unique_ptr<Executor> make_reference_executor(CallSetup& setup);

}  // namespace plumb::runtime
