#include "runtime/context/bound_segments.h"

#include <algorithm>

namespace plumb::runtime {
namespace {

/// Each may hold a captured graph, so memory stays flat only if their number does.
constexpr size_t kMostKept = 32;
/// Sizes that are cheap to reach get their own launch only if they come back this soon. Else each
/// length of a short sequence would get one, when the next sequence passes through it.
constexpr int kShortestCycle = 4;

bool has_sizes(const std::vector<int64_t>& key, const CompiledSegment& segment,
               const Bindings& sizes) {
  return std::ranges::equal(key, segment.symbols, {}, {}, [&](int id) { return sizes[id]; });
}

void note_sizes(BoundSegment& bound, const CompiledSegment& segment, const Bindings& sizes) {
  bound.key.clear();
  for (const int id : segment.symbols) bound.key.push_back(sizes[id]);
  for (auto& [buffer, bytes] : bound.kept) bytes = (*segment.buffers)[buffer].bytes_at(sizes);
}

void set_arena(BoundSegment& bound, plan::Arena arena) {
  bound.arena = std::move(arena);
  for (const plan::Arena::Slot& slot : bound.arena.slots)
    bound.capacities[slot.buffer] = slot.bytes;
}

BoundSegment bind_segment(const CompiledSegment& segment, const Bindings& sizes,
                          ContextResources& resources) {
  using Role = plan::Buffer::Role;
  const std::vector<plan::Buffer>& buffers = *segment.buffers;
  BoundSegment bound{.capacities = std::vector<size_t>(buffers.size())};
  set_arena(bound, plan::plan_arena(*segment.segment, buffers, sizes));
  for (const plan::Step& step : segment.segment->steps) {
    for (const plan::BufferId id : step.writes) {
      if (buffers[id].role != Role::Temporary && buffers[id].role != Role::Parameter)
        bound.kept.push_back({id, 0});
    }
  }
  note_sizes(bound, segment, sizes);
  bound.launch = segment.executable->bind(resources.queue(), sizes, resources.monitor());
  return bound;
}

}  // namespace

BoundSegment& BoundSegments::at(const CompiledSegment& segment, const Bindings& sizes,
                                ContextResources& resources) {
  const auto is_wanted = [&](const BoundSegment& bound) {
    return has_sizes(bound.key, segment, sizes);
  };
  is_advancing_ = false;
  if (!changing_ || !is_wanted(*changing_)) {
    if (const auto found = std::ranges::find_if(repeated_, is_wanted); found != repeated_.end()) {
      repeated_.splice(repeated_.begin(), repeated_, found);
      return repeated_.front();
    }
    if (deserves_own_launch(segment, sizes)) {
      BoundSegment bound = bind_segment(segment, sizes, resources);
      if (repeated_.size() == kMostKept) repeated_.pop_back();
      return repeated_.emplace_front(std::move(bound));
    }
    if (changing_) resize(segment, sizes, resources.monitor());
  }
  BoundSegment& bound =
      changing_ ? *changing_ : changing_.emplace(bind_segment(segment, sizes, resources));
  if (history_.empty() || history_.front() != bound.key) {
    if (history_.size() == kMostKept) history_.pop_back();
    history_.push_front(bound.key);
    is_advancing_ = true;
  }
  return bound;
}

bool BoundSegments::deserves_own_launch(const CompiledSegment& segment,
                                        const Bindings& sizes) const {
  const auto seen = std::ranges::find_if(
      history_, [&](const Key& key) { return has_sizes(key, segment, sizes); });
  if (seen == history_.end()) return false;
  if (std::distance(history_.begin(), seen) < kShortestCycle) return true;
  // Coming from the sizes before them, as they did last time, they were dear to reach or not.
  if (std::next(seen) == history_.end()) return false;
  size_t changed = 0;
  for (size_t k = 0; k < segment.symbols.size(); ++k) {
    if ((*seen)[k] != (*std::next(seen))[k]) changed = std::max(changed, segment.steps_using[k]);
  }
  return backend::changes_most(changed, segment.segment->steps.size());
}

void BoundSegments::resize(const CompiledSegment& segment, const Bindings& sizes,
                           const Monitor& monitor, bool is_known_to_fit) {
  BoundSegment& bound = changing_.value();
  try {
    if (!is_known_to_fit && !plan::fits(bound.arena, *segment.buffers, sizes))
      set_arena(bound, plan::grow_arena(bound.arena, *segment.segment, *segment.buffers, sizes));
    note_sizes(bound, segment, sizes);
    bound.launch->resize(sizes, monitor);
  } catch (...) {
    changing_.reset();
    throw;
  }
}

std::optional<Bindings> BoundSegments::forecast(const CompiledSegment& segment,
                                                const Bindings& sizes) const {
  if (history_.size() < 3 || !is_advancing_) return std::nullopt;
  const Key& last = *std::next(history_.begin());
  const Key& before = *std::next(history_.begin(), 2);
  for (size_t k = 0; k < last.size(); ++k) {
    const int64_t step = history_.front()[k] - last[k];
    if (step < 0 || step != last[k] - before[k]) return std::nullopt;
  }
  Bindings next = sizes;
  for (size_t k = 0; k < last.size(); ++k) next[segment.symbols[k]] += last[k] - before[k];
  return next;
}

bool BoundSegments::anticipate(const CompiledSegment& segment, const Bindings& sizes) {
  if (!changing_ || !plan::fits(changing_->arena, *segment.buffers, sizes) ||
      !segment.executable->is_ready_for(sizes)) {
    return false;
  }
  resize(segment, sizes, {}, true);
  return true;
}

}  // namespace plumb::runtime
