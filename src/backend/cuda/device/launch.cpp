#include "backend/cuda/device/launch.h"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>

#include "backend/cuda/device/profile.h"

namespace plumb::backend::cuda {
namespace {

constexpr size_t kMostReplays = 8;
/// Fewer calls than this are as quick to launch one by one.
constexpr size_t kFewestCallsInGraph = 3;
/// Small workspaces take turns in this much memory, so that neighbours can run side by side.
constexpr size_t kWorkspaceRing = size_t{4} << 20;

/// A named range in NVIDIA's profilers. It costs nothing where none is attached.
struct TraceRange {
  explicit TraceRange(const char* name) { nvtxRangePushA(name); }
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange() { nvtxRangePop(); }
};

bool reports_faults(const Work& work) {
  return std::ranges::any_of(pointers_in(work), [](const Pointer& pointer) {
    return pointer.space == Pointer::Space::Fault;
  });
}

Footprint footprint(const BoundStep& step) {
  Footprint footprint;
  for (const BoundStep::Operand& operand : step.operands)
    (operand.written ? footprint.writes : footprint.reads)
        .push_back({address_of(step.frame.buffers[operand.slot]), operand.bytes});
  footprint.writes.push_back({address_of(step.frame.workspace), step.work->workspace_bytes});
  // A side launch's counters lie where its host's do.
  footprint.writes.push_back({address_of(step.frame.counters), step.work->counter_bytes});
  return footprint;
}

}  // namespace

GraphLaunch::GraphLaunch(const Context& context, const Gpu& gpu, StreamQueue& queue,
                         std::vector<BoundStep> steps)
    : context_(context), gpu_(gpu), queue_(queue), steps_(std::move(steps)) {
  place_workspaces();
  place_counters();
  for (BoundStep& step : steps_)
    if (reports_faults(*step.work)) step.frame.fault = queue.watch_faults();
}

void GraphLaunch::place_workspaces() {
  size_t ring = kWorkspaceRing;
  for (const BoundStep& step : steps_) ring = std::max(ring, padded(step.work->workspace_bytes));
  size_t next = 0;
  for (const BoundStep& step : steps_) {
    const size_t bytes = padded(step.work->workspace_bytes);
    if (next + bytes > ring) next = 0;
    workspace_offsets_.push_back(next);
    next += bytes;
    // With room to align the start.
    if (next > 0) workspace_bytes_ = std::max(workspace_bytes_, next + padded(1));
  }
}

void GraphLaunch::place_counters() {
  size_t total = 0;
  for (const BoundStep& step : steps_) total += padded(step.work->counter_bytes);
  counters_ = queue_.counters(total);
  void* next = counters_.get();
  for (BoundStep& step : steps_) {
    step.frame.counters = next;
    next = advance(next, padded(step.work->counter_bytes));
  }
}

void GraphLaunch::line_up(const Addresses& addresses, int first, int last,
                          std::vector<const BoundStep*>& due) {
  const size_t misalignment =
      padded(address_of(addresses.workspace)) - address_of(addresses.workspace);
  for (int i = first; i < last; ++i) {
    BoundStep& step = steps_[i];
    for (const BoundStep::Operand& operand : step.operands)
      step.frame.buffers[operand.slot] = addresses.buffers[operand.buffer];
    if (step.work->workspace_bytes > 0)
      step.frame.workspace = advance(addresses.workspace, misalignment + workspace_offsets_[i]);
    step.frame.overflow = addresses.overflows ? addresses.overflows + step.step->id : nullptr;
    due.push_back(&step);
  }
}

void GraphLaunch::begin_sequence(int first, int last) {
  sequence_.first = first;
  sequence_.last = last;
  sequence_.side_launches.clear();
  due_.clear();
}

void GraphLaunch::run(const Addresses& addresses, int first, int last) {
  begin_sequence(first, last);
  line_up(addresses, first, last, due_);
  run_sequence();
}

void GraphLaunch::run_with(const Addresses& addresses, int steps,
                           std::span<const SideLaunch> side_launches) {
  begin_sequence(0, steps);
  int done = 0;
  for (const SideLaunch& side_launch : side_launches) {
    auto& other = dynamic_cast<GraphLaunch&>(*side_launch.launch);
    line_up(addresses, done, side_launch.after + 1, due_);
    other.line_up(side_launch.addresses, 0, side_launch.steps, due_);
    sequence_.side_launches.emplace_back(side_launch.after, other.identity_);
    done = side_launch.after + 1;
  }
  line_up(addresses, done, steps, due_);
  run_sequence();
}

void GraphLaunch::run_sequence() {
  const ContextScope scope = context_.enter();
  const TraceRange trace("plumb");
  CUstream stream = queue_.handle();
  // A caller that captures gets the kernels themselves in its graph.
  Replay* replay = is_worth_a_graph() && !is_capturing(stream) ? find_replay() : nullptr;
  if (replay == nullptr) {
    for (const BoundStep* step : due_) {
      const TraceRange step_trace(step->step->name.c_str());
      enqueue(*step->work, step->frame, gpu_, stream);
    }
    return;
  }
  try {
    if (!replay->graph || !follow_addresses(*replay)) record(*replay);
    replay->graph->launch(stream);
  } catch (...) {
    replay->graph.reset();
    throw;
  }
}

bool GraphLaunch::is_worth_a_graph() const {
  size_t calls = 0;
  for (size_t i = 0; i < due_.size() && calls < kFewestCallsInGraph; ++i)
    calls += due_[i]->work->calls.size();
  return calls >= kFewestCallsInGraph;
}

GraphLaunch::Replay* GraphLaunch::find_replay() {
  const auto found = std::ranges::find(replays_, sequence_, &Replay::sequence);
  if (found != replays_.end()) {
    replays_.splice(replays_.begin(), replays_, found);
    return &replays_.front();
  }
  if (replays_.size() == kMostReplays) replays_.pop_back();
  replays_.push_front({sequence_});
  return nullptr;
}

void GraphLaunch::record(Replay& replay) const {
  std::vector<Footprint> footprints;
  footprints.reserve(due_.size());
  for (const BoundStep* step : due_) footprints.push_back(footprint(*step));
  std::vector<std::vector<int>> waits = dependencies(footprints);
  if (std::getenv("PLUMB_X_CHAIN"))
    for (int i = 1; i < std::ssize(waits); ++i) waits[i] = {i - 1};

  replay.graph.emplace(context_, gpu_);
  replay.parts.clear();
  replay.frames.clear();
  for (size_t i = 0; i < waits.size(); ++i) {
    Graph::Nodes after;
    for (const int earlier : waits[i])
      for (CUgraphNode node : replay.parts[earlier].ends)
        if (std::ranges::find(after, node) == after.end()) after.push_back(node);
    const BoundStep& step = *due_[i];
    replay.parts.push_back(replay.graph->add(*step.work, step.frame, after));
    replay.frames.push_back(step.frame);
  }
}

// The graph's edges were found from the old addresses. They still suffice if no buffer has moved
// onto another, which is so when the caller brings new inputs and outputs.
bool GraphLaunch::follow_addresses(Replay& replay) const {
  for (size_t i = 0; i < replay.frames.size(); ++i) {
    const BoundStep& step = *due_[i];
    Frame& old = replay.frames[i];
    if (old == step.frame) continue;
    if (old.workspace != step.frame.workspace) return false;
    for (const BoundStep::Operand& operand : step.operands) {
      void* address = step.frame.buffers[operand.slot];
      if (address != old.buffers[operand.slot] && shares_memory(operand, address)) return false;
    }
    if (!replay.graph->move(replay.parts[i], *step.work, step.frame)) return false;
    old = step.frame;
  }
  return true;
}

bool GraphLaunch::shares_memory(const BoundStep::Operand& operand, void* address) const {
  const Extent extent{address_of(address), operand.bytes};
  for (const BoundStep* step : due_)
    for (const BoundStep::Operand& other : step->operands)
      if (other.buffer != operand.buffer && (other.written || operand.written) &&
          extent.overlaps({address_of(step->frame.buffers[other.slot]), other.bytes}))
        return true;
  return false;
}

std::vector<double> GraphLaunch::profile(const Addresses& addresses) {
  const ContextScope scope = context_.enter();
  due_.clear();
  line_up(addresses, 0, static_cast<int>(steps_.size()), due_);
  return time_steps(context_, gpu_, steps_, queue_.handle());
}

}  // namespace plumb::backend::cuda
