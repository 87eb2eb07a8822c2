#pragma once

#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "backend/cuda/device/work.h"

namespace plumb::backend::cuda {

/// Turns sources into functions on the device. Equal texts are compiled and loaded once.
class Modules {
 public:
  /// `cache` may be null.
  Modules(const Context& context, const Gpu& gpu, std::shared_ptr<Cache> cache);

  /// Gives every kernel call its function, compiling in parallel what the cache lacks. Functions
  /// stay loaded for as long as this object.
  void load(std::span<Work* const> works, const Monitor& monitor);

  /// Gives the calls their functions, and says whether load() has loaded them all. This alone may
  /// be called beside the others, from any thread.
  bool find(Work& work);

  /// The same as load() for candidates, whose functions go with their last user. Gives, for each
  /// work, why it cannot be compiled, or nothing. `meanwhile` are long jobs that share the threads.
  std::vector<std::string> try_load(std::span<Work* const> works,
                                    std::span<const std::function<void()>> meanwhile,
                                    const Monitor& monitor);

 private:
  Owned<CUfunction> build(const Source& source, const std::string& key) const;
  Owned<CUfunction> load_cubin(const std::string& cubin, const std::string& entry) const;

  Context context_;
  Gpu gpu_;
  std::shared_ptr<Cache> cache_;
  std::unordered_map<std::string, std::weak_ptr<CUfunc_st>> functions_;
  std::mutex mutex_;  ///< Guards `kept_`.
  std::unordered_map<std::string, Owned<CUfunction>> kept_;
};

}  // namespace plumb::backend::cuda
