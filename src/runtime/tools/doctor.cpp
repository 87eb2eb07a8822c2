#include "plumb/doctor.h"

#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>

#include "backend/backend.h"
#include "plumb/error.h"
#include "runtime/files/cache.h"

namespace plumb {
namespace {

/// Writes a file as the cache does, since permissions do not show a full or read-only disk.
Finding examine_cache_folder() {
  const std::string subject = "cache folder";
  const std::string folder = runtime::cache_folder();
  if (folder.empty()) return {subject, "none: set PLUMB_CACHE_DIR", false};
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  const std::string probe = fmt::format("{}/probe-{}", folder, ::getpid());
  try {
    write_atomically(probe, [](const Sink& sink) { sink("probe"); });
  } catch (const FileError& error) {
    return {subject,
            fmt::format("{}; set PLUMB_CACHE_DIR to a folder that can be written", error.what()),
            false};
  }
  std::filesystem::remove(probe, ignored);
  return {subject, folder};
}

}  // namespace

std::vector<Finding> survey() {
  std::vector<Finding> findings{{"Plumb", version()}};
  for (const auto& part : {backend::survey_cpu(), backend::survey_cuda()}) {
    for (const backend::Finding& f : part) findings.push_back({f.subject, f.detail, f.ok});
  }
  findings.push_back(examine_cache_folder());
  return findings;
}

int gpu_count() { return backend::cuda_device_count(); }

}  // namespace plumb
