#pragma once

#include <mutex>
#include <set>

#include "backend/cuda/device/driver.h"

namespace plumb::backend::cuda {

/// Pinned memory, told apart from any that the caller has pinned. Safe across threads.
class PinnedMemory {
 public:
  Memory allocate(const Context& context, size_t bytes);
  /// Whether `host` is pinned, but not by allocate().
  bool is_foreign(const void* host) const;

 private:
  mutable std::mutex mutex_;
  std::set<uintptr_t> starts_;
};

class StreamQueue final : public Queue {
 public:
  StreamQueue(const Context& context, const PinnedMemory& pinned);

  void set_stream(void* stream) override;
  void* stream() override;
  void end_call() override;
  void leave_stream() override;
  void upload(void* device, const void* host, size_t bytes) override;
  void download(void* host, const void* device, size_t bytes) override;
  void copy(void* to, const void* from, size_t bytes) override;
  std::function<bool()> record(const std::function<void()>& work) override;
  std::optional<int> synchronize() override;
  void mark() override;
  std::vector<double> take_marks() override;

  CUstream handle() const { return stream_; }

  /// At least this many bytes that are zero between runs. The queue's launches can share them,
  /// because they run one after another.
  Memory counters(size_t bytes);
  /// The word in which steps report an index out of range. From now on, synchronize() reads it.
  void* watch_faults();

 private:
  Memory allocate_filled(size_t bytes, uint8_t value) const;

  Context context_;
  const PinnedMemory& pinned_;
  Owned<CUstream> own_stream_;
  CUstream stream_;
  Owned<CUevent> last_call_;  ///< Follows the work that was left on a caller's stream.
  Memory counters_;
  size_t counter_bytes_ = 0;
  Memory fault_;
  Memory fault_on_host_;
  std::vector<Owned<CUevent>> events_;
  size_t marks_ = 0;
};

}  // namespace plumb::backend::cuda
