#pragma once

#include <cudnn_graph.h>

#include <memory>
#include <vector>

#include "backend/cuda/cuda_version.h"

/// cuDNN's graph API, in which everything is a descriptor with attributes.
namespace plumb::backend::cuda::cudnn {

struct Api {
  SharedLibrary library{"cuDNN", {"libcudnn.so.9"}, installation_advice("cuDNN 9")};
  PLUMB_IMPORT(cudnnGetVersion);
  PLUMB_IMPORT(cudnnGetCudartVersion);
  PLUMB_IMPORT(cudnnGetErrorString);
  PLUMB_IMPORT(cudnnCreate);
  PLUMB_IMPORT(cudnnDestroy);
  PLUMB_IMPORT(cudnnSetStream);
  PLUMB_IMPORT(cudnnBackendCreateDescriptor);
  PLUMB_IMPORT(cudnnBackendDestroyDescriptor);
  PLUMB_IMPORT(cudnnBackendSetAttribute);
  PLUMB_IMPORT(cudnnBackendGetAttribute);
  PLUMB_IMPORT(cudnnBackendFinalize);
  PLUMB_IMPORT(cudnnBackendExecute);

  Api();
};

const Api& api();

/// More numerical or behaviour notes than any engine has.
inline constexpr size_t kMostNotes = 32;

/// Throws DeviceError.
void check(cudnnStatus_t status);

/// A failure, which is how cuDNN says that it cannot do something, passes to every descriptor that
/// is built from this one. So only the last needs to be looked at.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set_array(name, type, 1, static_cast<const void*>(&value));
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<int64_t>& values);
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& parts);
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& part);
  Descriptor& set_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                        size_t count, const void* values);
  Descriptor& finalize();

  /// Up to `most` values; none if cuDNN fails.
  template <class T>
  std::vector<T> get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                     size_t most = 1) const {
    std::vector<T> values(most);
    values.resize(get_array(name, type, most, values.data()));
    return values;
  }
  std::vector<Descriptor> get_parts(cudnnBackendAttributeName_t name,
                                    cudnnBackendDescriptorType_t type, size_t most = 1) const;

  /// An attribute of characters, of any length; empty if cuDNN fails.
  std::string get_text(cudnnBackendAttributeName_t name) const;

  cudnnStatus_t status() const { return state_->status; }
  bool ok() const { return status() == CUDNN_STATUS_SUCCESS; }
  cudnnBackendDescriptor_t handle() const { return state_->handle.get(); }

 private:
  struct State {
    std::vector<Descriptor> parts;  ///< cuDNN may point to them, so they are destroyed after it.
    std::shared_ptr<void> handle;
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
  };

  size_t get_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, size_t most,
                   void* values) const;

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace plumb::backend::cuda::cudnn
