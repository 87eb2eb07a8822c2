#include "backend/cuda/libraries/library.h"
#include "backend/cuda/nvrtc.h"
#include "core/fail.h"

namespace plumb::backend {
namespace {

Finding examine(std::string subject, const std::function<std::string()>& describe) {
  try {
    return {subject, describe()};
  } catch (const DeviceError& error) {
    return {std::move(subject), error.what(), false};
  }
}

std::string describe_driver() {
  return fmt::format("{} ({})", cuda::driver_version(), cuda::driver().library.path());
}

std::string describe_gpu(int ordinal) {
  const cuda::Hardware hardware(ordinal);
  return fmt::format("{}, sm_{}, {} multiprocessors, {} MiB", hardware.name,
                     hardware.gpu.architecture, hardware.gpu.multiprocessors,
                     hardware.memory_bytes >> 20);
}

}  // namespace

int cuda_device_count() {
  try {
    int count = 0;
    cuda::check(cuda::driver().cuDeviceGetCount(&count), "count the GPUs");
    return count;
  } catch (const DeviceError&) {
    return 0;
  }
}

std::optional<std::string> cuda_obstacle() {
  try {
    if (cuda::installed_cuda() != 0) cuda::driver();
    return std::nullopt;
  } catch (const cuda::NoGpu&) {
    return std::nullopt;
  } catch (const DeviceError& error) {
    return error.what();
  }
}

std::vector<Finding> survey_cuda() {
  std::vector<Finding> findings = {examine("NVIDIA driver", describe_driver)};
  for (int i = 0, count = cuda_device_count(); i < count; ++i)
    findings.push_back(examine(fmt::format("cuda:{}", i), [&] { return describe_gpu(i); }));
  findings.push_back(examine("NVRTC", cuda::describe_nvrtc));
  findings.push_back(examine("cuBLASLt", cuda::describe_cublas));
  findings.push_back(examine("cuDNN", cuda::describe_cudnn));
  return findings;
}

}  // namespace plumb::backend
