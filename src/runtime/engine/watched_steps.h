#pragma once

#include <vector>

#include "plan/program.h"

namespace plumb::runtime {

/// A step that may overflow fp16.
struct WatchedStep {
  const plan::Block* block = nullptr;
  const plan::Step* step = nullptr;
  /// Its buffers that may overflow, and that fp32 would cure. That leaves out what the model itself
  /// declares as fp16 where it leaves the plan: an output, or a value that an If or a Loop passes
  /// on.
  std::vector<plan::BufferId> curable;
};
using WatchedSteps = std::vector<const WatchedStep*>;

/// In the order of their ids, which is the order that they first run in.
std::vector<WatchedStep> find_watched_steps(const plan::Program& program);

/// Calls `visit` on each step of the block itself, and on none of its regions'.
void for_each_own_step(const plan::Block& block,
                       const std::function<void(const plan::Step&)>& visit);

}  // namespace plumb::runtime
