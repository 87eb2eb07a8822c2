#include "plumb/doctor.h"

#include "backend/backend.h"
#include "runtime/files/cache.h"

namespace plumb {

std::vector<Finding> survey() {
  std::vector<Finding> findings{{"Plumb", version()}};
  for (const auto& part : {backend::survey_cpu(), backend::survey_cuda()}) {
    for (const backend::Finding& f : part) findings.push_back({f.subject, f.detail, f.ok});
  }
  const std::string folder = runtime::cache_folder();
  findings.push_back(
      {"cache folder", folder.empty() ? "none: set PLUMB_CACHE_DIR" : folder, !folder.empty()});
  return findings;
}

int gpu_count() { return backend::cuda_device_count(); }

}  // namespace plumb
