#include "backend/cuda/nvrtc.h"

#include <nvrtc.h>

#include <memory>
#include <vector>

#include "backend/cuda/cuda_version.h"
#include "backend/cuda/embedded.h"
#include "core/fail.h"

namespace plumb::backend::cuda {
namespace {

struct Nvrtc {
  SharedLibrary library{"NVRTC", files_for_driver("libnvrtc.so"),
                        installation_advice("the toolkit")};
  PLUMB_IMPORT(nvrtcVersion);
  PLUMB_IMPORT(nvrtcGetErrorString);
  PLUMB_IMPORT(nvrtcCreateProgram);
  PLUMB_IMPORT(nvrtcDestroyProgram);
  PLUMB_IMPORT(nvrtcCompileProgram);
  PLUMB_IMPORT(nvrtcGetProgramLogSize);
  PLUMB_IMPORT(nvrtcGetProgramLog);
  PLUMB_IMPORT(nvrtcGetCUBINSize);
  PLUMB_IMPORT(nvrtcGetCUBIN);
  std::string version;
  std::vector<const char*> options = {"--std=c++20", "-default-device"};

  Nvrtc() {
    int major = 0;
    int minor = 0;
    nvrtcVersion(&major, &minor);
    version = fmt::format("{}.{}", major, minor);
    library.load_sibling("libnvrtc-builtins.so." + version);
    // NVRTC parses one program at a time, whatever the threads, so these bound a cold build. Its
    // own cache would only repeat ours.
    if (major >= 13) options.insert(options.end(), {"--minimal", "--no-cache"});
  }
};

const Nvrtc& nvrtc() {
  static const Nvrtc instance;
  return instance;
}

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS)
    fail<DeviceError>("NVRTC failed: {}", nvrtc().nvrtcGetErrorString(result));
}

struct DestroyProgram {
  void operator()(nvrtcProgram program) const { nvrtc().nvrtcDestroyProgram(&program); }
};
using NvrtcHandle = std::unique_ptr<std::remove_pointer_t<nvrtcProgram>, DestroyProgram>;

NvrtcHandle create_program(const Source& source) {
  std::vector<const char*> paths;
  std::vector<const char*> texts;
  for (const EmbeddedFile& file : embedded_files()) {
    paths.push_back(file.path);
    texts.push_back(file.text);
  }
  nvrtcProgram program = nullptr;
  check(nvrtc().nvrtcCreateProgram(&program, source.text.c_str(), "kernel.cu",
                                   static_cast<int>(paths.size()), texts.data(), paths.data()));
  return NvrtcHandle(program);
}

std::string messages_of(const NvrtcHandle& program) {
  size_t size = 0;
  check(nvrtc().nvrtcGetProgramLogSize(program.get(), &size));
  std::string messages(size, '\0');
  check(nvrtc().nvrtcGetProgramLog(program.get(), messages.data()));
  return messages.substr(0, messages.find('\0'));
}

}  // namespace

std::string compile(const Source& source, int architecture, std::string* report, int runs_on) {
  const NvrtcHandle program = create_program(source);
  const std::string target =
      fmt::format("--gpu-architecture=sm_{}{}", architecture, architecture == 90 ? "a" : "");
  std::vector<const char*> options = nvrtc().options;
  options.push_back(target.c_str());
  const std::string assembled_for = fmt::format("--ptxas-options=-arch=sm_{}", runs_on);
  if (runs_on != 0) options.push_back(assembled_for.c_str());
  if (report != nullptr) options.push_back("--ptxas-options=-v");

  const nvrtcResult result =
      nvrtc().nvrtcCompileProgram(program.get(), static_cast<int>(options.size()), options.data());
  if (report != nullptr) *report = messages_of(program);
  if (result == NVRTC_ERROR_INVALID_OPTION)
    fail<DeviceError>("NVRTC {} cannot compile for sm_{}; install a newer one", describe_nvrtc(),
                      architecture);
  if (result == NVRTC_ERROR_COMPILATION)
    fail_internal(
        fmt::format("kernel {} does not compile:\n{}", source.entry, messages_of(program)));
  check(result);

  size_t size = 0;
  check(nvrtc().nvrtcGetCUBINSize(program.get(), &size));
  std::string cubin(size, '\0');
  check(nvrtc().nvrtcGetCUBIN(program.get(), cubin.data()));
  return cubin;
}

std::string describe_nvrtc() {
  return fmt::format("{} ({})", nvrtc().version, nvrtc().library.path());
}

bool has_nvrtc() {
  try {
    nvrtc();
    return true;
  } catch (const DeviceError&) {
    return false;
  }
}

}  // namespace plumb::backend::cuda
