#include "runtime/engine/watched_steps.h"

#include <algorithm>
#include <set>

#include "plan/half_range.h"

namespace plumb::runtime {
namespace {

/// The buffers whose type the model fixes, and that no kernel of the block reads.
std::set<plan::BufferId> declared_buffers(const plan::Block& block) {
  std::set<plan::BufferId> declared;
  for (const plan::Port& port : block.results) declared.insert(port.buffer);
  for (const plan::Stage& stage : block.stages) {
    if (const auto* host = std::get_if<plan::HostStep>(&stage)) {
      for (const plan::Port& port : host->operands) declared.insert(port.buffer);
    }
  }
  for_each_own_step(block, [&](const plan::Step& step) {
    for (const plan::BufferId id : step.reads) declared.erase(id);
  });
  return declared;
}

}  // namespace

void for_each_own_step(const plan::Block& block,
                       const std::function<void(const plan::Step&)>& visit) {
  for (const plan::Stage& stage : block.stages) {
    if (const auto* segment = std::get_if<plan::Segment>(&stage))
      std::ranges::for_each(segment->steps, visit);
  }
}

std::vector<WatchedStep> find_watched_steps(const plan::Program& program) {
  std::set<const plan::Block*> blocks;
  plan::for_each_stage(
      program.main(), [&](const plan::Block& block, const plan::Stage&) { blocks.insert(&block); });
  std::vector<WatchedStep> watched;
  for (const plan::Block* block : blocks) {
    const std::set<plan::BufferId> declared = declared_buffers(*block);
    for_each_own_step(*block, [&](const plan::Step& step) {
      std::vector<plan::BufferId> buffers = plan::buffers_that_may_overflow(step, block->buffers);
      // State that the caller gives is narrowed on its way in, and reports through this step.
      for (const plan::InPlaceState& state : block->in_place) {
        if (state.narrowing_step == step.id) buffers = step.writes;
      }
      if (buffers.empty()) return;
      std::erase_if(buffers, [&](plan::BufferId id) { return declared.contains(id); });
      watched.push_back({block, &step, std::move(buffers)});
    });
  }
  std::ranges::sort(watched, {}, [](const WatchedStep& one) { return one.step->id; });
  return watched;
}

}  // namespace plumb::runtime
