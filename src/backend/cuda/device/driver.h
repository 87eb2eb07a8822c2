#pragma once

#include <cuda.h>

#include <memory>
#include <string>
#include <string_view>

#include "backend/backend.h"
#include "backend/cuda/cuda_version.h"
#include "backend/cuda/tactic.h"
#include "plumb/error.h"

// CUDA 12's header gives these names to the forms without edge data, and CUDA 13's to those with.
#if CUDA_VERSION < 13000
#define cuGraphAddDependencies cuGraphAddDependencies_v2
#define cuGraphNodeGetDependencies cuGraphNodeGetDependencies_v2
#undef cuStreamGetCaptureInfo
#define cuStreamGetCaptureInfo cuStreamGetCaptureInfo_v3
#endif

/// The CUDA driver, and owners for its handles.
namespace plumb::backend::cuda {

/// The driver works, and has found no GPU.
class NoGpu : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// Throws DeviceError if the driver is missing or too old.
const SharedLibrary& supported_driver();

/// Every function here must exist in a driver for kOldestCuda.
struct Driver {
  const SharedLibrary& library = supported_driver();
  PLUMB_IMPORT(cuInit);
  PLUMB_IMPORT(cuGetErrorString);
  PLUMB_IMPORT(cuDeviceGetCount);
  PLUMB_IMPORT(cuDeviceGet);
  PLUMB_IMPORT(cuDeviceGetName);
  PLUMB_IMPORT(cuDeviceGetAttribute);
  PLUMB_IMPORT(cuDeviceTotalMem);
  PLUMB_IMPORT(cuDevicePrimaryCtxRetain);
  PLUMB_IMPORT(cuCtxPushCurrent);
  PLUMB_IMPORT(cuCtxPopCurrent);
  PLUMB_IMPORT(cuCtxSetCurrent);
  PLUMB_IMPORT(cuThreadExchangeStreamCaptureMode);

  PLUMB_IMPORT(cuMemAlloc);
  PLUMB_IMPORT(cuMemFree);
  PLUMB_IMPORT(cuMemHostAlloc);
  PLUMB_IMPORT(cuMemFreeHost);
  PLUMB_IMPORT(cuMemGetInfo);
  PLUMB_IMPORT(cuPointerGetAttributes);
  PLUMB_IMPORT(cuMemcpyHtoDAsync);
  PLUMB_IMPORT(cuMemcpyDtoHAsync);
  PLUMB_IMPORT(cuMemcpyDtoDAsync);
  PLUMB_IMPORT(cuMemsetD8Async);

  PLUMB_IMPORT(cuStreamCreate);
  PLUMB_IMPORT(cuStreamDestroy);
  PLUMB_IMPORT(cuStreamSynchronize);
  PLUMB_IMPORT(cuStreamIsCapturing);
  PLUMB_IMPORT(cuStreamBeginCaptureToGraph);
  PLUMB_IMPORT(cuStreamGetCaptureInfo);
  PLUMB_IMPORT(cuStreamEndCapture);
  PLUMB_IMPORT(cuEventCreate);
  PLUMB_IMPORT(cuEventDestroy);
  PLUMB_IMPORT(cuEventRecord);
  PLUMB_IMPORT(cuEventSynchronize);
  // The header would name a second form, which came with CUDA 12.8.
  PLUMB_IMPORT_AS(cuEventElapsedTime, "cuEventElapsedTime");

  PLUMB_IMPORT(cuModuleLoadData);
  PLUMB_IMPORT(cuModuleUnload);
  PLUMB_IMPORT(cuModuleGetFunction);
  PLUMB_IMPORT(cuFuncGetAttribute);
  PLUMB_IMPORT(cuFuncSetAttribute);
  PLUMB_IMPORT(cuLaunchKernelEx);
  PLUMB_IMPORT(cuTensorMapEncodeTiled);
  PLUMB_IMPORT(cuTensorMapEncodeIm2col);

  PLUMB_IMPORT(cuGraphCreate);
  PLUMB_IMPORT(cuGraphDestroy);
  PLUMB_IMPORT(cuGraphAddKernelNode);
  PLUMB_IMPORT(cuGraphAddEventRecordNode);
  PLUMB_IMPORT(cuGraphAddDependencies);
  PLUMB_IMPORT(cuGraphNodeGetType);
  PLUMB_IMPORT(cuGraphNodeGetDependencies);
  PLUMB_IMPORT(cuGraphKernelNodeGetParams);
  PLUMB_IMPORT(cuGraphKernelNodeSetAttribute);
  PLUMB_IMPORT(cuGraphInstantiate);
  PLUMB_IMPORT(cuGraphExecKernelNodeSetParams);
  PLUMB_IMPORT(cuGraphExecDestroy);
  PLUMB_IMPORT(cuGraphUpload);
  PLUMB_IMPORT(cuGraphLaunch);

  int generation;  ///< The fork_generation() that started it.

  Driver();
};

/// Loads and initialises the driver. Throws DeviceError.
const Driver& driver();

/// "CUDA 13.0".
std::string driver_version();

/// Whether this process was forked after the driver had started, and so cannot use it.
bool is_forked_since_start();

/// Throws DeviceError: "cannot <action>: <reason>".
void check(CUresult result, std::string_view action);

inline CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}
inline void* advance(void* pointer, int64_t bytes) { return static_cast<char*>(pointer) + bytes; }

/// Up to the next multiple of 256, which any library accepts as an address.
constexpr size_t padded(size_t bytes) { return (bytes + 255) / 256 * 256; }

/// What is known of a GPU without starting a context on it.
struct Hardware {
  /// Throws DeviceError if there is no such GPU, or it is too old.
  explicit Hardware(int ordinal);

  /// Leaves `gpu` only what an architecture such as "sm_86" has; if it is empty, the one in
  /// $PLUMB_AS_GPU, if any. Throws UsageError for an unknown one, and DeviceError for one whose
  /// code this GPU cannot run.
  void restrict_to(std::string_view as_gpu);

  int attribute(CUdevice_attribute which) const;
  Device::Ceilings ceilings(DType type) const;

  CUdevice device = 0;
  std::string name;
  Gpu gpu;
  size_t memory_bytes = 0;
};

/// Makes a context current on this thread while it lives. It also lets the thread allocate while a
/// caller's stream is capturing, which is safe because none of our work touches the legacy stream
/// unless that is the caller's.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  bool pushed_ = false;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Owns a handle, and can destroy it on any thread.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// A GPU's primary context, which is the one that PyTorch and the CUDA runtime use. It is never
/// released: starting it again would cost the next engine a third of a second.
class Context {
 public:
  explicit Context(const Hardware& hardware);

  /// Every other member, and every driver call, needs this to be in force. Throws DeviceError in a
  /// forked child.
  [[nodiscard]] ContextScope enter() const;
  CUcontext handle() const { return handle_; }

  template <class T, class Destroy>
  std::shared_ptr<T> own(T* object, Destroy destroy) const {
    return std::shared_ptr<T>(object, [context = handle_, destroy](T* doomed) {
      // In a forked child the handle is the parent's.
      if (is_forked_since_start()) return;
      const ContextScope scope(context);
      destroy(doomed);
    });
  }

  Memory allocate(size_t bytes) const;
  Memory allocate_pinned(size_t bytes) const;
  /// One that does not synchronise with the legacy stream.
  Owned<CUstream> create_stream() const;
  Owned<CUevent> create_event(unsigned flags = CU_EVENT_DEFAULT) const;

 private:
  CUcontext handle_ = nullptr;
};

bool is_capturing(CUstream stream);
void synchronize(CUstream stream);
void fill_bytes(void* device, uint8_t value, size_t bytes, CUstream stream);
void upload(void* device, const void* host, size_t bytes, CUstream stream);
void download(void* host, const void* device, size_t bytes, CUstream stream);
void copy(void* to, const void* from, size_t bytes, CUstream stream);
double milliseconds_between(const Owned<CUevent>& start, const Owned<CUevent>& end);

}  // namespace plumb::backend::cuda
