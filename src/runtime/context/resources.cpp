#include "runtime/context/resources.h"

#include <algorithm>

#include "core/fail.h"

namespace plumb::runtime {

bool overlap(const void* a, size_t a_bytes, const void* b, size_t b_bytes) {
  const auto first = reinterpret_cast<uintptr_t>(a);
  const auto second = reinterpret_cast<uintptr_t>(b);
  return a_bytes > 0 && b_bytes > 0 && first < second + b_bytes && second < first + a_bytes;
}

bool Allocation::overlaps(const void* other, size_t other_bytes) const {
  return overlap(data(), bytes, other, other_bytes);
}

size_t byte_count(const DeviceTensor& tensor) {
  return element_count(tensor.shape) * byte_size(tensor.dtype);
}

ContextResources::ContextResources(backend::Device& device, Monitor monitor,
                                   std::function<std::string(int)> describe_fault)
    : device_(device),
      monitor_(std::move(monitor)),
      describe_fault_(std::move(describe_fault)),
      queue_(device.create_queue()) {}

ContextResources::~ContextResources() = default;

void ContextResources::synchronize() {
  if (const auto step = queue_->synchronize()) throw InputError(describe_fault_(*step));
}

Tensor ContextResources::download(const DeviceTensor& tensor) {
  Tensor host = Tensor::uninitialized(tensor.dtype, tensor.shape);
  if (host.count() > 0) queue_->download(host.data(), tensor.data, host.byte_count());
  synchronize();
  return host;
}

void* ContextResources::reserve(Allocation& allocation, size_t bytes, size_t keep) {
  if (allocation.memory && bytes <= allocation.bytes) return allocation.data();
  // Sizes that creep up, as a decoder's do, must not cost an allocation each.
  const size_t room = std::max({bytes, allocation.bytes + allocation.bytes / 4, size_t{1}});
  if (keep == 0 && allocation.memory) {
    synchronize();
    allocation = {};
  }
  Allocation larger{device_.allocate(room), room};
  if (keep > 0) {
    queue_->copy(larger.data(), allocation.data(), keep);
    synchronize();
  }
  allocation = std::move(larger);
  return allocation.data();
}

}  // namespace plumb::runtime
