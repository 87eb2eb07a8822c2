#pragma once

#include "plan/kernel/kernel.h"

namespace plumb::plan {

/// Splits, sorts and merges a generated kernel's axes to follow its main operand through memory.
/// `typical` sizes settle which of two symbolic strides is the larger.
void choose_loop_order(Kernel& kernel, const Bindings& typical);

}  // namespace plumb::plan
