#include "backend/cpu/weights.h"

#include "core/file.h"

namespace plumb::backend::cpu {

const void* Weights::plain(const plan::Buffer& buffer) {
  return arranged(buffer, "", [](const Tensor& values) { return values; });
}

const void* Weights::arranged(const plan::Buffer& buffer, const std::string& form,
                              const std::function<Tensor(const Tensor&)>& arrange) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[{buffer.constant.identity(), buffer.dtype, form}];
  if (!entry.values.defined()) {
    const Tensor given = buffer.constant.read(buffer.dtype);
    entry = {buffer.constant, arrange(given)};
    if (entry.values.data() != given.data()) evict(given.owner(), given.data(), given.byte_count());
    bytes_ += entry.values.byte_count();
  }
  return entry.values.data();
}

Slot Resources::slot(plan::BufferId id) const {
  if (id == staging()) return {Slot::kStaging, DType::F32};
  const plan::Buffer& buffer = buffers.at(id);
  if (buffer.role != plan::Buffer::Role::Constant) return {id, buffer.dtype};
  return {Slot::kConstant, buffer.dtype, weights.plain(buffer)};
}

bool Resources::is_fixed(const plan::View& view) const {
  return buffers.at(view.buffer).role == plan::Buffer::Role::Constant &&
         view.offset.is_constant() && static_shape(view.dims) && static_shape(view.strides);
}

}  // namespace plumb::backend::cpu
