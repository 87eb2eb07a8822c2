#pragma once

#include "backend/cuda/attention/instantiation.h"

namespace plumb::backend::cuda::attention {

/// Rows, keys and tiles are counted in ints, with room for a tile past the end.
inline constexpr int64_t kMostCounted = int64_t{1} << 30;

/// The source of a kernel that calls `instance.type`::run() with an Attention<T> (problem.cuh).
class Program {
 public:
  /// What run() takes besides: ", int tiles" and ", tiles".
  struct Extra {
    std::string parameters;
    std::string arguments;
  };

  Program(const Problem& problem, const plan::Attention& work, const Instantiation& instance,
          const Extra& extra);

  /// With all but its grid and its extra arguments.
  KernelLaunch launch(const Bindings& sizes) const;

 private:
  KernelLaunch launch_;
  Dims sizes_;  ///< Those that are not static.
};

}  // namespace plumb::backend::cuda::attention
