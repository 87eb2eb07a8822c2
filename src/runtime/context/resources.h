#pragma once

#include <functional>
#include <memory>

#include "backend/backend.h"
#include "plumb/context.h"

namespace plumb::runtime {

/// Device memory that is kept from run to run, and only ever grows.
struct Allocation {
  backend::Memory memory;
  size_t bytes = 0;

  void* data() const { return memory.get(); }
  bool overlaps(const void* other, size_t other_bytes) const;
};

bool overlap(const void* a, size_t a_bytes, const void* b, size_t b_bytes);
size_t byte_count(const DeviceTensor& tensor);

/// A context's queue and arena.
class ContextResources {
 public:
  /// `describe_fault` gives the message for a step that has met an index out of range.
  ContextResources(backend::Device& device, Monitor monitor,
                   std::function<std::string(int step)> describe_fault);
  ~ContextResources();

  backend::Device& device() const { return device_; }
  backend::Queue& queue() const { return *queue_; }
  const Monitor& monitor() const { return monitor_; }

  /// Waits for the queue, and throws InputError if a step has faulted.
  void synchronize();
  Tensor download(const DeviceTensor& tensor);

  /// Makes room for `bytes`, keeping the first `keep`. Growing waits for the queue, whose work may
  /// still use the old memory.
  void* reserve(Allocation& allocation, size_t bytes, size_t keep = 0);
  void* reserve_arena(size_t bytes) { return reserve(arena_, bytes); }

 private:
  backend::Device& device_;
  Monitor monitor_;
  std::function<std::string(int)> describe_fault_;
  std::unique_ptr<backend::Queue> queue_;
  Allocation arena_;
};

}  // namespace plumb::runtime
