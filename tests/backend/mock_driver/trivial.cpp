// The functions that have nothing to check. They are declared without CUDA's header, so that each
// takes only the first arguments, which it needs.

namespace {

constexpr int kSucceeded = 0;
constexpr int kNotSupported = 801;
char some_object;

}  // namespace

#define SUCCEEDS(name) \
  extern "C" int name() { return kSucceeded; }
#define UNSUPPORTED(name) \
  extern "C" int name() { return kNotSupported; }
#define GIVES_HANDLE(name)             \
  extern "C" int name(void** handle) { \
    *handle = &some_object;            \
    return kSucceeded;                 \
  }
/// For an enumeration whose first member is the answer.
#define GIVES_ZERO(name)                               \
  extern "C" int name(void* /*handle*/, int* answer) { \
    *answer = 0;                                       \
    return kSucceeded;                                 \
  }

GIVES_HANDLE(cuDevicePrimaryCtxRetain)
GIVES_HANDLE(cuEventCreate)
GIVES_HANDLE(cuGraphAddEventRecordNode)
GIVES_HANDLE(cuGraphCreate)
GIVES_HANDLE(cuGraphInstantiateWithFlags)
GIVES_HANDLE(cuStreamCreate)

GIVES_ZERO(cuGraphNodeGetType)
GIVES_ZERO(cuStreamIsCapturing)

SUCCEEDS(cuCtxPopCurrent_v2)
SUCCEEDS(cuCtxPushCurrent_v2)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuDeviceGet)
SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(cuEventRecord)
SUCCEEDS(cuEventSynchronize)
SUCCEEDS(cuGraphDestroy)
SUCCEEDS(cuGraphExecDestroy)
SUCCEEDS(cuGraphUpload)
SUCCEEDS(cuMemGetInfo_v2)
SUCCEEDS(cuStreamDestroy_v2)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuTensorMapEncodeIm2col)
SUCCEEDS(cuTensorMapEncodeTiled)
SUCCEEDS(cuThreadExchangeStreamCaptureMode)

// Only NVIDIA's libraries are captured, and they do not start on this driver.
UNSUPPORTED(cuGraphKernelNodeGetParams_v2)
UNSUPPORTED(cuGraphNodeGetDependencies_v2)
UNSUPPORTED(cuStreamBeginCaptureToGraph)
UNSUPPORTED(cuStreamEndCapture)
UNSUPPORTED(cuStreamGetCaptureInfo_v3)

extern "C" int cuEventElapsedTime(float* milliseconds) {
  *milliseconds = 0.01F;
  return kSucceeded;
}
