#include "backend/backend.h"

#include "plumb/error.h"

namespace plumb::backend {
namespace {

constexpr const char* kReason =
    "this build of Plumb has no CUDA backend; build it with PLUMB_CUDA=ON where the headers of "
    "CUDA and cuDNN 9 are installed";

}  // namespace

std::unique_ptr<Device> open_cuda(int /*ordinal*/, std::shared_ptr<Cache> /*cache*/,
                                  std::string_view /*as_gpu*/) {
  throw DeviceError(kReason);
}

int cuda_device_count() { return 0; }

std::optional<std::string> cuda_obstacle() { return std::nullopt; }

std::vector<Finding> survey_cuda() { return {{"CUDA", kReason, false}}; }

}  // namespace plumb::backend
