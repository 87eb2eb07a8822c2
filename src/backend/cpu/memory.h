#pragma once

#include "backend/backend.h"

namespace plumb::backend::cpu {

/// Aligned to 256 bytes and not initialised. Throws DeviceError.
Memory allocate_memory(size_t bytes);

/// Puts blocks that are each too small for a huge page together on such pages. A slab is freed with
/// the last of its blocks. Not safe across threads.
class Slabs {
 public:
  /// Null for a block that is as well off where it is.
  Memory take(size_t bytes);

 private:
  std::weak_ptr<void> slab_;
  size_t used_ = 0;    ///< Of that slab.
  size_t wanted_ = 0;  ///< By all blocks so far.
};

}  // namespace plumb::backend::cpu
