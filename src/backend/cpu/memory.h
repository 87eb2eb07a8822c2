#pragma once

#include "backend/backend.h"

namespace plumb::backend::cpu {

/// Aligned to 256 bytes and not initialised. Throws DeviceError.
Memory allocate_memory(size_t bytes);

}  // namespace plumb::backend::cpu
