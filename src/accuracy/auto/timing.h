#pragma once

#include <string>
#include <vector>

#include "plumb/bench.h"

namespace plumb::accuracy {

using LayerGroups = std::vector<std::vector<std::string>>;

/// An engine's times in milliseconds. Each is the least of several rounds, since whatever disturbs
/// a run only makes it longer.
class Timing {
 public:
  void add_round(const Engine& engine, const Tensors& inputs, const Monitor& monitor);

  /// Of one warm call.
  double call() const { return call_; }
  const std::vector<KernelTime>& kernels() const { return kernels_; }

 private:
  double call_ = 0;
  std::vector<KernelTime> kernels_;
  int rounds_ = 0;
};

/// By group: the time of its layers' kernels, and of the other kernels since the layer before. So a
/// format pays for the conversions that feed it, and gains by the pools that it makes narrower.
std::vector<double> share_out_times(const std::vector<KernelTime>& kernels,
                                    const LayerGroups& groups);

}  // namespace plumb::accuracy
