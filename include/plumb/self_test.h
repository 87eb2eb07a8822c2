#pragma once

#include <vector>

#include "plumb/doctor.h"
#include "plumb/monitor.h"
#include "plumb/options.h"

namespace plumb {

/// Builds small models that reach each family of kernels, in fp32 and in fp16, and checks them
/// against the reference. There is a finding for each, which names the device. `options` gives the
/// device; its precision is not used. A GPU that is present but unusable fails "auto" too.
PLUMB_API std::vector<Finding> self_test(const BuildOptions& options = {},
                                         const Monitor& monitor = {});

}  // namespace plumb
