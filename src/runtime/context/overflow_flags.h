#pragma once

#include <atomic>

#include "backend/backend.h"
#include "runtime/engine/watched_steps.h"

namespace plumb::runtime {

/// The bytes that one execution's steps set when they overflow fp16. They lie in host memory, so
/// they can be read without waiting for the device, and a run that sets none pays nothing for them.
class OverflowFlags {
 public:
  /// `watched` outlives this.
  OverflowFlags(const std::vector<WatchedStep>& watched, backend::Device& device);

  /// For backend::Addresses; null if no step is watched.
  uint8_t* data() const { return static_cast<uint8_t*>(memory_.get()); }

  /// Whether a step that fp32 would cure has overflowed.
  bool any_curable() const;
  /// Gives, and forgets, the steps that have overflowed. Allocates nothing if none has.
  WatchedSteps take();

 private:
  std::atomic_ref<uint8_t> flag_of(const WatchedStep& watched) const {
    return std::atomic_ref(data()[watched.step->id]);
  }

  const std::vector<WatchedStep>& watched_;
  backend::Memory memory_;
};

}  // namespace plumb::runtime
