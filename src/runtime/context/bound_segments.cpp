#include "runtime/context/bound_segments.h"

#include <algorithm>

namespace plumb::runtime {
namespace {

/// Each may hold a captured graph, so memory stays flat only if their number does.
constexpr size_t kMostKept = 32;

}  // namespace

BoundSegment& BoundSegments::at(const CompiledSegment& segment, const Bindings& sizes,
                                ContextResources& resources) {
  const auto value_of = [&](int id) { return sizes[id]; };
  const auto found = std::ranges::find_if(recent_, [&](const BoundSegment& bound) {
    return std::ranges::equal(bound.key, segment.symbols, {}, {}, value_of);
  });
  if (found != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, found);
    return recent_.front();
  }

  const std::vector<plan::Buffer>& buffers = *segment.buffers;
  BoundSegment bound{.arena = plan::plan_arena(*segment.segment, buffers, sizes)};
  for (const int id : segment.symbols) bound.key.push_back(sizes[id]);
  for (const plan::Step& step : segment.segment->steps) {
    for (const plan::BufferId id : step.writes) {
      using Role = plan::Buffer::Role;
      if (buffers[id].role == Role::Temporary || buffers[id].role == Role::Parameter) continue;
      bound.kept.push_back({id, static_cast<size_t>(buffers[id].bytes().evaluate(sizes))});
    }
  }
  bound.launch = segment.executable->bind(resources.queue(), sizes, resources.monitor());
  if (recent_.size() == kMostKept) recent_.pop_back();
  return recent_.emplace_front(std::move(bound));
}

}  // namespace plumb::runtime
