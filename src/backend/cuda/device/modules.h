#pragma once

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

  /// The same for candidates, whose functions go with their last user. Gives, for each work, why it
  /// cannot be compiled, or nothing. `meanwhile` are long jobs that share the threads.
  std::vector<std::string> try_load(std::span<Work* const> works,
                                    std::span<const std::function<void()>> meanwhile,
                                    const Monitor& monitor);

 private:
  struct Entry {
    std::weak_ptr<CUfunc_st> function;
    Owned<CUfunction> kept;
  };

  Owned<CUfunction> build(const Source& source, const std::string& key) const;
  Owned<CUfunction> load_cubin(const std::string& cubin, const std::string& entry) const;

  Context context_;
  Gpu gpu_;
  std::shared_ptr<Cache> cache_;
  std::unordered_map<std::string, Entry> entries_;
};

}  // namespace plumb::backend::cuda
