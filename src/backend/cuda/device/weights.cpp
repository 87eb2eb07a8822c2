#include "backend/cuda/device/weights.h"

#include <set>

#include "core/digest.h"
#include "core/log.h"
#include "core/mapping.h"
#include "core/parallel.h"

namespace plumb::backend::cuda {
namespace {

/// How much is held on the host, converted and packed, before it is uploaded.
constexpr size_t kBatchBytes = size_t{256} << 20;

size_t source_bytes(const Weights::Request& request) {
  return request.buffer->constant.count() * byte_size(request.buffer->dtype);
}

Tensor read(const Weights::Request& request) {
  Tensor values = request.buffer->constant.read(request.buffer->dtype);
  if (request.form == nullptr) return values;
  Tensor packed = request.form->pack(values);
  if (packed.data() != values.data()) evict(values.owner(), values.data(), values.byte_count());
  return packed;
}

}  // namespace

Weights::Weights(const Context& context) : context_(context) {}

Weights::Key Weights::key_of(const Request& request) {
  return {request.buffer->constant.identity(), request.buffer->dtype,
          request.form != nullptr ? "packed " + request.form->form : ""};
}

std::vector<std::shared_ptr<const Weight>> Weights::place(std::span<const Request> requests,
                                                          const Monitor& monitor) {
  std::vector<std::shared_ptr<const Weight>> held;
  std::vector<Request> missing;
  std::set<Key> asked;
  for (const Request& request : requests) {
    const Key key = key_of(request);
    if (auto weight = placed_[key].lock())
      held.push_back(std::move(weight));
    else if (asked.insert(key).second)
      missing.push_back(request);
  }

  for (size_t first = 0, last = 0; first < missing.size(); first = last) {
    for (size_t bytes = 0; last < missing.size() && bytes < kBatchBytes; ++last)
      bytes += source_bytes(missing[last]);
    for (auto& weight : place_together(std::span(missing).subspan(first, last - first)))
      held.push_back(std::move(weight));
    report_progress(monitor, "placing weights", static_cast<int64_t>(last), std::ssize(missing));
  }

  if (!missing.empty()) {
    const auto is_freed = [](const auto& entry) { return entry.second.expired(); };
    std::erase_if(placed_, is_freed);
    std::erase_if(by_content_, is_freed);
  }

  std::vector<std::shared_ptr<const Weight>> weights;
  weights.reserve(requests.size());
  for (const Request& request : requests) weights.push_back(placed_[key_of(request)].lock());
  return weights;
}

std::vector<std::shared_ptr<const Weight>> Weights::place_together(
    std::span<const Request> requests) {
  std::vector<Tensor> values(requests.size());
  std::vector<std::string> digests(requests.size());
  parallel_jobs(std::ssize(requests), [&](int64_t i) {
    values[i] = read(requests[i]);
    digests[i] = digest({static_cast<const char*>(values[i].data()), values[i].byte_count()});
  });
  std::vector<std::shared_ptr<const Weight>> equals(requests.size());
  std::vector<Tensor> new_values;
  for (size_t i = 0; i < requests.size(); ++i) {
    equals[i] = by_content_[digests[i]].lock();
    if (equals[i])
      evict(values[i].owner(), values[i].data(), values[i].byte_count());
    else
      new_values.push_back(values[i]);
  }
  const std::vector<Memory> uploaded = upload_together(new_values);
  for (const Tensor& tensor : values) require_unchanged(tensor.owner());

  std::vector<std::shared_ptr<const Weight>> weights;
  auto next = uploaded.begin();
  for (size_t i = 0; i < requests.size(); ++i) {
    // It holds the equal weight, and not only its memory, so that a later variant finds that too.
    Memory memory = equals[i] ? Memory(equals[i], equals[i]->memory.get()) : *next++;
    weights.push_back(std::make_shared<Weight>(
        Weight{std::move(memory), values[i].byte_count(), requests[i].buffer->constant}));
    placed_[key_of(requests[i])] = weights.back();
    if (!equals[i]) by_content_[digests[i]] = weights.back();
  }
  return weights;
}

std::vector<Memory> Weights::upload_together(std::span<const Tensor> values) {
  if (values.empty()) return {};
  std::vector<size_t> offsets = {0};
  for (const Tensor& tensor : values)
    offsets.push_back(offsets.back() + padded(tensor.byte_count()));

  Memory memory = context_.allocate(offsets.back());
  *bytes_ += offsets.back();
  const Memory counted(memory.get(),
                       [memory, total = bytes_, bytes = offsets.back()](void*) mutable {
                         *total -= bytes;
                         memory.reset();
                       });
  if (!stream_) stream_ = context_.create_stream();
  parallel_jobs(std::ssize(values), [&](int64_t i) {
    const ContextScope scope = context_.enter();
    const Tensor& tensor = values[i];
    upload(advance(memory.get(), offsets[i]), tensor.data(), tensor.byte_count(), stream_.get());
    evict(tensor.owner(), tensor.data(), tensor.byte_count());
  });
  synchronize(stream_.get());

  std::vector<Memory> parts;
  parts.reserve(values.size());
  for (size_t i = 0; i < values.size(); ++i)
    parts.emplace_back(counted, advance(memory.get(), offsets[i]));
  return parts;
}

}  // namespace plumb::backend::cuda
