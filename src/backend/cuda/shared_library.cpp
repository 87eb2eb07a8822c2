#include "backend/cuda/shared_library.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>

#include <cstdlib>

#include "core/fail.h"
#include "core/text.h"

namespace plumb::backend::cuda {
namespace {

constexpr int kOpenFlags = RTLD_LAZY | RTLD_LOCAL;

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

/// The folder of the file that this code is in.
std::string own_folder() {
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(&own_folder), &info) == 0) return "";
  char* real = realpath(info.dli_fname, nullptr);
  std::string folder = real != nullptr ? folder_of(real) : "";
  std::free(real);
  return folder;
}

/// Globs of folders, in order of preference.
std::vector<std::string> search_folders() {
  std::vector<std::string> folders;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"})
    if (const char* root = std::getenv(variable)) folders.push_back(std::string(root) + "/lib64");
  folders.insert(folders.end(), {"/usr/local/cuda/lib64", "/opt/cuda/lib64",
                                 "/usr/local/nvidia/lib64", "/usr/lib/wsl/lib"});

  const std::string wheels = "/lib/python3*/site-packages/nvidia/*/lib";
  // Plumb is either a package beside NVIDIA's, or built in a checkout that has its own environment.
  if (const std::string own = own_folder(); !own.empty()) {
    for (const char* up : {"/..", "/../.."}) {
      folders.push_back(own + up + "/nvidia/*/lib");
      folders.push_back(own + up + "/.venv" + wheels);
    }
  }
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"})
    if (const char* root = std::getenv(variable)) folders.push_back(root + wheels);

  // An environment can be on the PATH without having been activated.
  const char* path = std::getenv("PATH");
  for (std::string rest = path != nullptr ? path : ""; !rest.empty();) {
    const std::string entry = rest.substr(0, rest.find(':'));
    if (entry.starts_with('/')) folders.push_back(folder_of(entry) + wheels);
    rest.erase(0, entry.size() + 1);
  }
  return folders;
}

std::vector<std::string> expand(const std::string& pattern) {
  glob_t found{};
  std::vector<std::string> paths;
  if (glob(pattern.c_str(), 0, nullptr, &found) == 0)
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

/// Null if none opens; `problem` then says why a file that exists did not.
void* open_first(const std::vector<std::string>& files, std::string& problem) {
  for (const int only_if_loaded : {RTLD_NOLOAD, 0})
    for (const std::string& file : files)
      if (void* handle = dlopen(file.c_str(), kOpenFlags | only_if_loaded)) return handle;
  for (const std::string& folder : search_folders()) {
    for (const std::string& file : files) {
      for (const std::string& path : expand(fmt::format("{}/{}", folder, file))) {
        if (void* handle = dlopen(path.c_str(), kOpenFlags)) return handle;
        problem = dlerror();
      }
    }
  }
  return nullptr;
}

}  // namespace

SharedLibrary::SharedLibrary(std::string name, const std::vector<std::string>& files,
                             const std::string& advice)
    : name_(std::move(name)) {
  std::string problem = fmt::format("found no {}", join(files, " or "));
  handle_ = open_first(files, problem);
  if (handle_ == nullptr) fail<DeviceError>("cannot load {}: {}; {}", name_, problem, advice);
  link_map* map = nullptr;
  path_ = dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : files[0];
}

void SharedLibrary::load_sibling(const std::string& file) const {
  dlopen(fmt::format("{}/{}", folder_of(path_), file).c_str(), kOpenFlags);
}

void* SharedLibrary::find(const char* symbol) const { return dlsym(handle_, symbol); }

void* SharedLibrary::require(const char* symbol) const {
  void* address = find(symbol);
  if (address == nullptr)
    fail<DeviceError>("{} at {} is too old: it has no {}; install a newer one", name_, path_,
                      symbol);
  return address;
}

}  // namespace plumb::backend::cuda
