#include "backend/cuda/cuda_version.h"

#include <cuda.h>

#include "core/fail.h"

namespace plumb::backend::cuda {
namespace {

int ask_driver_for_version() {
  try {
    const SharedLibrary& library = driver_library();
    const auto get_version =
        reinterpret_cast<decltype(&::cuDriverGetVersion)>(library.require("cuDriverGetVersion"));
    int version = 0;
    // The toolkit's stub, which exists for linking alone, fails here.
    return get_version(&version) == CUDA_SUCCESS ? version : 0;
  } catch (const DeviceError&) {
    return 0;
  }
}

bool has_cuda12_driver() { return installed_cuda() / 1000 == 12; }

}  // namespace

const SharedLibrary& driver_library() {
  static const SharedLibrary library{
      "the NVIDIA driver",
      {"libcuda.so.1"},
      "it needs an NVIDIA GPU with driver 545 or later; --device cpu needs none"};
  return library;
}

int installed_cuda() {
  static const int version = ask_driver_for_version();
  return version;
}

std::string describe_cuda(int version) {
  return fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10);
}

std::vector<std::string> files_for_driver(const std::string& stem) {
  if (has_cuda12_driver()) return {stem + ".12"};
  return {stem + ".13", stem + ".12"};
}

std::string installation_advice(const std::string& what) {
  if (!has_cuda12_driver())
    return fmt::format("install {}, or Plumb's extra [cuda] with pip", what);
  return fmt::format(
      "this driver runs only CUDA 12's libraries, so install {} for CUDA 12, or Plumb's extra "
      "[cuda12] with pip",
      what);
}

}  // namespace plumb::backend::cuda
