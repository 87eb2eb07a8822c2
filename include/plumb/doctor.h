#pragma once

#include <string>
#include <vector>

#include "plumb/export.h"

namespace plumb {

/// "0.1.0".
PLUMB_API std::string version();

struct Finding {
  std::string subject;  ///< "cuDNN".
  std::string detail;   ///< Its version and path, or why it cannot be used.
  bool ok = true;
};

/// The devices, libraries and cache folder that Plumb finds on this machine.
PLUMB_API std::vector<Finding> survey();

/// 0 where there is no driver, or the build has no CUDA backend.
PLUMB_API int gpu_count();

}  // namespace plumb
