#include "accuracy/auto/timing.h"

#include <algorithm>
#include <map>
#include <set>

namespace plumb::accuracy {

double time_call(const Engine& engine, const Tensors& inputs, const Monitor& monitor) {
  const BenchOptions options{.warm_up_ms = 10, .duration_s = 0.05, .iterations = 3};
  return bench(engine, inputs, options, monitor).latency_ms.min;
}

std::vector<double> share_out_times(const std::vector<KernelTime>& kernels,
                                    const LayerGroups& groups) {
  std::map<std::string, size_t> group_of;
  for (size_t g = 0; g < groups.size(); ++g) {
    for (const std::string& label : groups[g]) group_of[label] = g;
  }
  std::vector<double> times(groups.size());
  double pending = 0;
  size_t last = 0;
  for (const auto& [kernel, milliseconds] : kernels) {
    pending += milliseconds;
    std::set<size_t> owners;
    for (const std::string& label : kernel.sources) {
      if (group_of.contains(label)) owners.insert(last = group_of.at(label));
    }
    for (const size_t g : owners) times[g] += pending / static_cast<double>(owners.size());
    if (!owners.empty()) pending = 0;
  }
  if (!times.empty()) times[last] += pending;
  return times;
}

std::vector<double> time_groups(const Engine& engine, const Tensors& inputs,
                                const LayerGroups& groups, const Monitor& monitor) {
  constexpr int kRounds = 3;
  const BenchOptions options{.warm_up_ms = 0, .duration_s = 0, .iterations = 1, .profile = true};
  std::vector<KernelTime> least = bench(engine, inputs, options, monitor).kernels;
  for (int round = 1; round < kRounds; ++round) {
    const std::vector<KernelTime> again = bench(engine, inputs, options, monitor).kernels;
    for (size_t k = 0; k < std::min(least.size(), again.size()); ++k)
      least[k].milliseconds = std::min(least[k].milliseconds, again[k].milliseconds);
  }
  return share_out_times(least, groups);
}

}  // namespace plumb::accuracy
