#include "backend/cuda/device/driver.h"

#include <cstdlib>

#include "backend/architectures.h"
#include "core/fail.h"
#include "core/fork.h"

namespace plumb::backend::cuda {
namespace {

constexpr std::string_view kForked =
    "CUDA does not work in a process that was forked after its parent had used CUDA; load GPU "
    "engines only after the fork, or start workers with the 'spawn' method";

/// After one of these, CUDA fails every call of the process with the same error.
bool is_sticky(CUresult result) {
  switch (result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED: return true;
    default: return false;
  }
}

std::string reason(const Driver& api, CUresult result) {
  const char* text = nullptr;
  api.cuGetErrorString(result, &text);
  std::string message = fmt::format("{} (CUDA error {})", text != nullptr ? text : "unknown error",
                                    static_cast<int>(result));
  if (is_sticky(result)) {
    message +=
        "; the fault may be an earlier call's or another library's, and the GPU cannot be used "
        "again until the process is restarted";
  }
  // Another library may have started CUDA in the parent.
  if (result == CUDA_ERROR_NOT_INITIALIZED && fork_generation() > 0)
    message += fmt::format("; {}", kForked);
  return message;
}

void refuse_forked_process() {
  if (is_forked_since_start()) fail<DeviceError>("{}", kForked);
}

}  // namespace

const SharedLibrary& supported_driver() {
  const SharedLibrary& library = driver_library();
  if (const int version = installed_cuda(); version != 0 && version < kOldestCuda) {
    fail<DeviceError>(
        "the NVIDIA driver is too old: it serves {}, and Plumb needs {} or later; install driver "
        "545 or later",
        describe_cuda(version), describe_cuda(kOldestCuda));
  }
  return library;
}

Driver::Driver() : generation(fork_generation()) {
  const CUresult result = cuInit(0);
  if (result == CUDA_SUCCESS) return;
  const std::string message =
      fmt::format("cannot start CUDA: {}; --device cpu needs no GPU", reason(*this, result));
  if (result == CUDA_ERROR_NO_DEVICE) throw NoGpu(message);
  throw DeviceError(message);
}

const Driver& driver() {
  static const Driver instance;
  return instance;
}

std::string driver_version() { return describe_cuda(installed_cuda()); }

bool is_forked_since_start() { return driver().generation != fork_generation(); }

void check(CUresult result, std::string_view action) {
  if (result != CUDA_SUCCESS) fail<DeviceError>("cannot {}: {}", action, reason(driver(), result));
}

Hardware::Hardware(int ordinal) {
  refuse_forked_process();
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count the GPUs");
  if (ordinal < 0 || ordinal >= count)
    fail<DeviceError>("there is no GPU cuda:{}: this machine has {}, numbered from 0", ordinal,
                      count);
  check(driver().cuDeviceGet(&device, ordinal), "find the GPU");
  std::array<char, 256> text{};
  check(driver().cuDeviceGetName(text.data(), text.size() - 1, device), "name the GPU");
  name = text.data();
  check(driver().cuDeviceTotalMem(&memory_bytes, device), "query the GPU");
  gpu.architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                     attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (gpu.architecture < kArchitectures.front().number)
    fail<DeviceError>(
        "cuda:{} ({}) has compute capability {}.{}, and Plumb needs 7.5 or later; use --device cpu",
        ordinal, name, gpu.architecture / 10, gpu.architecture % 10);
  gpu.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  gpu.shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  gpu.clocks_per_microsecond = attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) / 1e3;
  const double transfers = 2 * (attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) / 1e3);
  gpu.bytes_per_microsecond =
      transfers * attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  gpu.cache_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
}

void Hardware::restrict_to(std::string_view as_gpu) {
  if (const char* preset = std::getenv("PLUMB_AS_GPU"); preset != nullptr && as_gpu.empty())
    as_gpu = preset;
  if (as_gpu.empty()) return;
  const Architecture& other = parse_architecture(as_gpu);
  if (other.number == gpu.architecture) return;
  // From Hopper on, an architecture has instructions that no later one has.
  if (other.number > gpu.architecture || other.number >= 90) {
    fail<DeviceError>(
        "{} is sm_{}, and cannot run the code of {}; --as-gpu takes the GPU's own architecture, "
        "or an older one up to sm_89",
        name, gpu.architecture, as_gpu);
  }
  name += fmt::format(" as {}", as_gpu);
  gpu.runs_on = gpu.architecture;
  gpu.architecture = other.number;
  gpu.shared_bytes = std::min(gpu.shared_bytes, other.shared_bytes);
}

int Hardware::attribute(CUdevice_attribute which) const {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, device), "query the GPU");
  return value;
}

Device::Ceilings Hardware::ceilings(DType type) const {
  const Architecture& rates = nearest_architecture(gpu.real_architecture());
  const int half_rate = rates.number == gpu.real_architecture() ? rates.half_rate : 0;
  const double clocks = 1e6 * gpu.clocks_per_microsecond * gpu.multiprocessors;
  return {clocks * (is_half(type) ? half_rate : rates.fp32_rate), 1e6 * gpu.bytes_per_microsecond};
}

// Nothing is checked here: this runs in destructors too, perhaps after the driver has shut down,
// and any other failure shows in the next call.
ContextScope::ContextScope(CUcontext context)
    : pushed_(driver().cuCtxPushCurrent(context) == CUDA_SUCCESS) {
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
}

ContextScope::~ContextScope() {
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

Context::Context(const Hardware& hardware) {
  check(driver().cuDevicePrimaryCtxRetain(&handle_, hardware.device), "start a CUDA context");
}

ContextScope Context::enter() const {
  refuse_forked_process();
  return ContextScope(handle_);
}

Memory Context::allocate(size_t bytes) const {
  CUdeviceptr address = 0;
  const CUresult result = driver().cuMemAlloc(&address, std::max<size_t>(bytes, 1));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    size_t available = 0;
    size_t total = 0;
    driver().cuMemGetInfo(&available, &total);
    fail<DeviceError>(
        "the GPU is out of memory: {} MiB are needed, and {} of its {} MiB are free; use smaller "
        "shapes or fp16, or free some memory",
        (bytes >> 20) + 1, available >> 20, total >> 20);
  }
  check(result, "allocate GPU memory");
  return own(reinterpret_cast<void*>(address),  // NOLINT(performance-no-int-to-ptr)
             [](void* doomed) { driver().cuMemFree(address_of(doomed)); });
}

Memory Context::allocate_pinned(size_t bytes) const {
  void* host = nullptr;
  check(driver().cuMemHostAlloc(&host, std::max<size_t>(bytes, 1), 0), "allocate pinned memory");
  return own(host, driver().cuMemFreeHost);
}

Owned<CUstream> Context::create_stream() const {
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a CUDA stream");
  return own(stream, driver().cuStreamDestroy);
}

Owned<CUevent> Context::create_event(unsigned flags) const {
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, flags), "create a CUDA event");
  return own(event, driver().cuEventDestroy);
}

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status{};
  check(driver().cuStreamIsCapturing(stream, &status), "use the CUDA stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void synchronize(CUstream stream) {
  check(driver().cuStreamSynchronize(stream), "finish the GPU's work");
}

void fill_bytes(void* device, uint8_t value, size_t bytes, CUstream stream) {
  if (bytes == 0) return;
  check(driver().cuMemsetD8Async(address_of(device), value, bytes, stream), "fill GPU memory");
}

void upload(void* device, const void* host, size_t bytes, CUstream stream) {
  if (bytes == 0) return;
  check(driver().cuMemcpyHtoDAsync(address_of(device), host, bytes, stream), "copy to the GPU");
}

void download(void* host, const void* device, size_t bytes, CUstream stream) {
  if (bytes == 0) return;
  check(driver().cuMemcpyDtoHAsync(host, address_of(device), bytes, stream), "copy from the GPU");
}

void copy(void* to, const void* from, size_t bytes, CUstream stream) {
  if (bytes == 0) return;
  check(driver().cuMemcpyDtoDAsync(address_of(to), address_of(from), bytes, stream),
        "copy on the GPU");
}

double milliseconds_between(const Owned<CUevent>& start, const Owned<CUevent>& end) {
  float milliseconds = 0;
  check(driver().cuEventElapsedTime(&milliseconds, start.get(), end.get()), "read the GPU's clock");
  return milliseconds;
}

}  // namespace plumb::backend::cuda
