#pragma once

#include <string>
#include <vector>

#include "plumb/bench.h"

/// Times are the least of several, since whatever disturbs a run only makes it longer.
namespace plumb::accuracy {

using LayerGroups = std::vector<std::vector<std::string>>;

/// Of one warm call, in milliseconds.
double time_call(const Engine& engine, const Tensors& inputs, const Monitor& monitor);

/// By group: the time of its layers' kernels, and of the other kernels since the layer before. So a
/// format pays for the conversions that feed it, and gains by the pools that it makes narrower.
std::vector<double> share_out_times(const std::vector<KernelTime>& kernels,
                                    const LayerGroups& groups);

std::vector<double> time_groups(const Engine& engine, const Tensors& inputs,
                                const LayerGroups& groups, const Monitor& monitor);

}  // namespace plumb::accuracy
