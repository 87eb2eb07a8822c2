#pragma once

#include <atomic>
#include <cmath>
#include <cstdint>

#include "plumb/dtype.h"

namespace plumb::backend::cpu {

/// Notes a finite value that is too large for the fp16 that it is about to be stored in. Safe
/// across threads.
struct OverflowWatch {
  int limit = 0;  ///< The least magnitude that counts; 0 turns the watch off.
  std::atomic<bool>* found = nullptr;

  bool covers(DType stored) const { return limit > 0 && stored == DType::F16; }

  template <class T>
  void inspect(DType stored, const T* values, int64_t count) const {
    if (!covers(stored)) return;
    const auto least = static_cast<T>(limit);
    int too_large = 0;  // Not a bool, and with no early exit, so that the loop vectorises.
    for (int64_t n = 0; n < count; ++n) {
      const T magnitude = std::abs(values[n]);
      too_large |= (magnitude >= least) & (magnitude < T{INFINITY});
    }
    if (too_large != 0) found->store(true, std::memory_order_relaxed);
  }
};

}  // namespace plumb::backend::cpu
