#include "backend/cuda/device/queue.h"

#include "backend/cuda/device/graph.h"

#include <bit>
#include <utility>

namespace plumb::backend::cuda {
namespace {

constexpr uint8_t kNoFaultByte = kNoFault & 0xff;
static_assert(kNoFault == kNoFaultByte * 0x01010101);

}  // namespace

Memory PinnedMemory::allocate(const Context& context, size_t bytes) {
  Memory memory = context.allocate_pinned(bytes);
  void* host = memory.get();
  const std::scoped_lock lock(mutex_);
  starts_.insert(address_of(host));
  return {host, [this, memory](void* doomed) mutable {
            const std::scoped_lock lock(mutex_);
            starts_.erase(address_of(doomed));
            memory.reset();
          }};
}

bool PinnedMemory::is_foreign(const void* host) const {
  unsigned type = 0;
  CUdeviceptr start = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR};
  std::array<void*, 2> values{&type, &start};
  check(driver().cuPointerGetAttributes(2, attributes.data(), values.data(), address_of(host)),
        "examine host memory");
  if (type == 0) return false;
  const std::scoped_lock lock(mutex_);
  return !starts_.contains(start);
}

StreamQueue::StreamQueue(const Context& context, const PinnedMemory& pinned)
    : context_(context),
      pinned_(pinned),
      own_stream_(context.create_stream()),
      stream_(own_stream_.get()) {}

void StreamQueue::set_stream(void* stream) {
  if (stream == stream_) return;
  // The caller can order its own streams, but not ours.
  if (stream_ == own_stream_.get()) {
    const ContextScope scope = context_.enter();
    cuda::synchronize(stream_);
  }
  stream_ = static_cast<CUstream>(stream);
}

void* StreamQueue::stream() {
  check(driver().cuCtxSetCurrent(context_.handle()), "select the GPU");
  return stream_;
}

void StreamQueue::end_call() {
  if (stream_ == own_stream_.get()) return;
  const ContextScope scope = context_.enter();
  // Captured work runs when the caller launches its graph, which is then the caller's to wait for.
  if (is_capturing(stream_)) return;
  if (!last_call_) last_call_ = context_.create_event(CU_EVENT_DISABLE_TIMING);
  check(driver().cuEventRecord(last_call_.get(), stream_), "record a CUDA event");
}

void StreamQueue::leave_stream() {
  const ContextScope scope = context_.enter();
  stream_ = own_stream_.get();
  if (last_call_) check(driver().cuEventSynchronize(last_call_.get()), "finish the GPU's work");
}

void StreamQueue::upload(void* device, const void* host, size_t bytes) {
  if (bytes == 0) return;
  const ContextScope scope = context_.enter();
  cuda::upload(device, host, bytes, stream_);
  // The driver has already read pageable memory, but reads pinned memory later.
  if (pinned_.is_foreign(host)) cuda::synchronize(stream_);
}

void StreamQueue::download(void* host, const void* device, size_t bytes) {
  const ContextScope scope = context_.enter();
  cuda::download(host, device, bytes, stream_);
}

void StreamQueue::copy(void* to, const void* from, size_t bytes) {
  const ContextScope scope = context_.enter();
  cuda::copy(to, from, bytes, stream_);
}

std::function<bool()> StreamQueue::record(const std::function<void()>& work) {
  const ContextScope scope = context_.enter();
  if (is_capturing(stream_)) return nullptr;
  // The work is captured as a library's is, on a stream of the graph's own.
  const auto enqueue = [&](CUstream capturing, std::span<void* const>) {
    stream_ = capturing;
    work();
  };
  const auto restore = [stream = stream_](StreamQueue* queue) { queue->stream_ = stream; };
  const std::unique_ptr<StreamQueue, decltype(restore)> restorer(this, restore);
  const auto graph = std::make_shared<Graph>(context_, Gpu{});
  graph->add(Work{{LibraryCall{{}, enqueue}}}, {}, {});
  return [this, graph] {
    const ContextScope inner = context_.enter();
    if (is_capturing(stream_)) return false;
    graph->launch(stream_);
    return true;
  };
}

std::optional<int> StreamQueue::synchronize() {
  const ContextScope scope = context_.enter();
  if (fault_) cuda::download(fault_on_host_.get(), fault_.get(), sizeof(int), stream_);
  cuda::synchronize(stream_);
  const int step = fault_ ? *static_cast<int*>(fault_on_host_.get()) : kNoFault;
  if (step == kNoFault) return std::nullopt;
  fill_bytes(fault_.get(), kNoFaultByte, sizeof(int), stream_);
  cuda::synchronize(stream_);
  return step;
}

void StreamQueue::mark() {
  const ContextScope scope = context_.enter();
  if (marks_ == events_.size()) events_.push_back(context_.create_event());
  check(driver().cuEventRecord(events_[marks_].get(), stream_), "record a CUDA event");
  ++marks_;
}

std::vector<double> StreamQueue::take_marks() {
  const ContextScope scope = context_.enter();
  std::vector<double> times(std::exchange(marks_, 0));
  cuda::synchronize(stream_);
  // The driver gives floats, so long spans are summed from short ones.
  for (size_t i = 1; i < times.size(); ++i)
    times[i] = times[i - 1] + milliseconds_between(events_[i - 1], events_[i]);
  return times;
}

// On our own stream, because the caller's may be capturing.
Memory StreamQueue::allocate_filled(size_t bytes, uint8_t value) const {
  Memory memory = context_.allocate(bytes);
  fill_bytes(memory.get(), value, bytes, own_stream_.get());
  cuda::synchronize(own_stream_.get());
  return memory;
}

Memory StreamQueue::counters(size_t bytes) {
  if (bytes > counter_bytes_) {
    const size_t capacity = std::bit_ceil(std::max<size_t>(bytes, 1 << 16));
    counters_ = allocate_filled(capacity, 0);
    counter_bytes_ = capacity;
  }
  return counters_;
}

void* StreamQueue::watch_faults() {
  if (!fault_) {
    fault_on_host_ = context_.allocate_pinned(sizeof(int));
    fault_ = allocate_filled(sizeof(int), kNoFaultByte);
  }
  return fault_.get();
}

}  // namespace plumb::backend::cuda
