#include "backend/cpu/weights.h"

#include <cstring>

#include "core/digest.h"
#include "core/mapping.h"

namespace plumb::backend::cpu {

// Values are compared in full only with those that begin and end alike, so a first build pays next
// to nothing for this.
std::shared_ptr<const Tensor> WeightPool::share(Tensor values, const std::string& form) {
  constexpr size_t kSample = 1024;
  const size_t bytes = values.byte_count();
  const std::string_view text(static_cast<const char*>(values.data()), bytes);
  const Key key{
      form, bytes,
      digest(text.substr(0, kSample)) + digest(text.substr(bytes - std::min(bytes, kSample)))};

  const std::scoped_lock lock(mutex_);
  for (auto [entry, end] = entries_.equal_range(key); entry != end; ++entry) {
    auto held = entry->second.lock();
    if (held && held->dtype() == values.dtype() &&
        (bytes == 0 || std::memcmp(held->data(), values.data(), bytes) == 0)) {
      return held;
    }
  }
  if (const Memory place = form.empty() ? nullptr : slabs_.take(bytes)) {
    std::memcpy(place.get(), values.data(), bytes);
    values = Tensor::borrow(values.dtype(), values.shape(), place.get(), place);
  }
  auto held = std::make_shared<const Tensor>(std::move(values));
  entries_.emplace(key, held);
  return held;
}

void WeightPool::forget_unused() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
}

uint64_t WeightPool::bytes() const {
  const std::scoped_lock lock(mutex_);
  uint64_t total = 0;
  for (const auto& [key, values] : entries_) total += values.expired() ? 0 : std::get<size_t>(key);
  return total;
}

const void* Weights::plain(const plan::Buffer& buffer) {
  return arranged(buffer, "", [](const Tensor& values) { return values; });
}

const void* Weights::arranged(const plan::Buffer& buffer, const std::string& form,
                              const std::function<Tensor(const Tensor&)>& arrange) {
  Entry& entry = entries_[{buffer.constant.identity(), buffer.dtype, form}];
  if (!entry.values) {
    const Tensor given = buffer.constant.read(buffer.dtype);
    entry = {buffer.constant, pool_.share(detached_from_file(arrange(given)), form)};
    evict(given.owner(), given.data(), given.byte_count());
  }
  return entry.values->data();
}

Slot Resources::slot(plan::BufferId id) const {
  for (const DType type : {DType::F32, DType::I32}) {
    if (id == staging(type)) return {Slot::kStaging, type};
  }
  const plan::Buffer& buffer = buffers.at(id);
  if (buffer.role != plan::Buffer::Role::Constant) return {id, buffer.dtype};
  return {Slot::kConstant, buffer.dtype, weights.plain(buffer)};
}

bool Resources::is_fixed(const plan::View& view) const {
  return buffers.at(view.buffer).role == plan::Buffer::Role::Constant &&
         view.offset.is_constant() && static_shape(view.dims) && static_shape(view.strides);
}

}  // namespace plumb::backend::cpu
