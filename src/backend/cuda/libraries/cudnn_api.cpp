#include "backend/cuda/libraries/cudnn_api.h"

#include <algorithm>

#include "core/fail.h"

namespace plumb::backend::cuda::cudnn {
namespace {

std::vector<cudnnBackendDescriptor_t> handles_of(const std::vector<Descriptor>& descriptors) {
  std::vector<cudnnBackendDescriptor_t> handles;
  handles.reserve(descriptors.size());
  for (const Descriptor& descriptor : descriptors) handles.push_back(descriptor.handle());
  return handles;
}

}  // namespace

// cuDNN's builds for CUDA 12 and 13 have the same file name.
Api::Api() {
  const int built_for = static_cast<int>(cudnnGetCudartVersion());
  if (installed_cuda() != 0 && built_for / 1000 > installed_cuda() / 1000) {
    fail<DeviceError>("cannot use cuDNN at {}: it was built for {}; {}", library.path(),
                      describe_cuda(built_for), installation_advice("cuDNN 9"));
  }
}

const Api& api() {
  static const Api instance;
  return instance;
}

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS)
    fail<DeviceError>("cuDNN failed: {}", api().cudnnGetErrorString(status));
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t handle = nullptr;
  state_->status = api().cudnnBackendCreateDescriptor(type, &handle);
  if (ok()) state_->handle.reset(handle, api().cudnnBackendDestroyDescriptor);
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, const std::vector<int64_t>& values) {
  return set_array(name, CUDNN_TYPE_INT64, values.size(), values.data());
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name,
                            const std::vector<Descriptor>& parts) {
  for (const Descriptor& part : parts) {
    if (!part.ok()) state_->status = part.status();
    state_->parts.push_back(part);
  }
  if (parts.empty()) return *this;
  return set_array(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, parts.size(),
                   static_cast<const void*>(handles_of(parts).data()));
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, const Descriptor& part) {
  return set(name, std::vector{part});
}

Descriptor& Descriptor::set_array(cudnnBackendAttributeName_t name,
                                  cudnnBackendAttributeType_t type, size_t count,
                                  const void* values) {
  if (ok())
    state_->status =
        api().cudnnBackendSetAttribute(handle(), name, type, static_cast<int64_t>(count), values);
  return *this;
}

Descriptor& Descriptor::finalize() {
  if (ok()) state_->status = api().cudnnBackendFinalize(handle());
  return *this;
}

size_t Descriptor::get_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                             size_t most, void* values) const {
  int64_t count = 0;
  if (!ok() || api().cudnnBackendGetAttribute(handle(), name, type, static_cast<int64_t>(most),
                                              &count, values) != CUDNN_STATUS_SUCCESS)
    return 0;
  return std::min<size_t>(count, most);
}

std::string Descriptor::get_text(cudnnBackendAttributeName_t name) const {
  int64_t length = 0;
  if (ok()) api().cudnnBackendGetAttribute(handle(), name, CUDNN_TYPE_CHAR, 0, &length, nullptr);
  std::string text(length, '\0');
  text.resize(get_array(name, CUDNN_TYPE_CHAR, text.size(), text.data()));
  return text;
}

std::vector<Descriptor> Descriptor::get_parts(cudnnBackendAttributeName_t name,
                                              cudnnBackendDescriptorType_t type,
                                              size_t most) const {
  std::vector<Descriptor> parts;
  while (parts.size() < most) parts.emplace_back(type);
  const size_t count = get_array(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most,
                                 static_cast<void*>(handles_of(parts).data()));
  parts.erase(parts.begin() + static_cast<ptrdiff_t>(count), parts.end());
  return parts;
}

}  // namespace plumb::backend::cuda::cudnn
