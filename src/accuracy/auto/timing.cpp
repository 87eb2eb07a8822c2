#include "accuracy/auto/timing.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/engine/engine_state.h"

namespace plumb::accuracy {
namespace {

/// Whether a call is just its kernels, each run once and after the one before.
bool is_sum_of_kernels(const Engine& engine) {
  const auto& program = engine.state()->primary();
  return engine.state()->device().is_host() && program && program->segments.size() == 1 &&
         program->program->main().stages.size() == 1;
}

}  // namespace

void Timing::add_round(const Engine& engine, const Tensors& inputs, const Monitor& monitor) {
  const BenchOptions options{.warm_up_ms = 0, .duration_s = 0, .iterations = 1, .profile = true};
  const BenchResult round = bench(engine, inputs, options, monitor);
  if (rounds_++ == 0) {
    call_ = round.latency_ms.min;
    kernels_ = round.kernels;
  }
  double sum = 0;
  for (size_t k = 0; k < std::min(kernels_.size(), round.kernels.size()); ++k) {
    double& least = kernels_[k].milliseconds;
    least = std::min(least, round.kernels[k].milliseconds);
    sum += least;
  }
  call_ = std::min(call_, round.latency_ms.min);
  // On a busy processor other programs break into every call, but not into every run of a kernel.
  if (sum > 0 && is_sum_of_kernels(engine)) call_ = std::min(call_, sum);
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

}  // namespace plumb::accuracy
