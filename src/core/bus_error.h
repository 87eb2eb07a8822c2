#pragma once

#include <cstddef>
#include <span>

namespace plumb {

struct GuardedRange;

/// Reading a mapping past the end of its file raises SIGBUS. While a guard lives, its whole mapping
/// turns to zeros instead. Any other SIGBUS goes to the handler that was there before the first.
class BusErrorGuard {
 public:
  explicit BusErrorGuard(std::span<const std::byte> mapping);
  BusErrorGuard(const BusErrorGuard&) = delete;
  BusErrorGuard& operator=(const BusErrorGuard&) = delete;
  ~BusErrorGuard();

  bool has_faulted() const;

 private:
  GuardedRange* range_;
};

}  // namespace plumb
