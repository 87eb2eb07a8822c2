#pragma once

#include <string>
#include <unordered_map>

#include "backend/cuda/libraries/cudnn_api.h"
#include "backend/cuda/libraries/library.h"

namespace plumb::backend::cuda::cudnn {

/// Whether a plan for this engine needs a compilation, which takes about a second.
bool is_compiled_on_the_spot(const Descriptor& engine);

/// Makes execution plans, and keeps those that were compiled: in memory for every context and
/// shape that comes back, and in the cache for later loads. Use it from one thread at a time.
class Plans {
 public:
  Plans(cudnnHandle_t handle, std::shared_ptr<Cache> cache)
      : handle_(handle), cache_(std::move(cache)) {}

  /// `configuration` is what `algorithm` means for this request. The result may have failed.
  Descriptor get(const Request& request, const std::string& algorithm,
                 const Descriptor& configuration);

 private:
  Descriptor unfinished_plan() const;
  Descriptor restore_or_compile(const std::string& key, const Descriptor& configuration) const;

  cudnnHandle_t handle_;
  std::shared_ptr<Cache> cache_;
  std::unordered_map<std::string, Descriptor> compiled_;
};

}  // namespace plumb::backend::cuda::cudnn
