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

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status{};
  check(driver().cuStreamIsCapturing(stream, &status), "use the CUDA stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

bool reports_faults(const Work& work) {
  return std::ranges::any_of(pointers_in(work), [](const Pointer& pointer) {
    return pointer.space == Pointer::Space::Fault;
  });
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

void GraphLaunch::set_addresses(const Addresses& addresses, int first, int last) {
  const size_t misalignment =
      padded(address_of(addresses.workspace)) - address_of(addresses.workspace);
  for (int i = first; i < last; ++i) {
    BoundStep& step = steps_[i];
    for (const BoundStep::Operand& operand : step.operands)
      step.frame.buffers[operand.slot] = addresses.buffers[operand.buffer];
    if (step.work->workspace_bytes > 0)
      step.frame.workspace = advance(addresses.workspace, misalignment + workspace_offsets_[i]);
  }
}

void GraphLaunch::run(const Addresses& addresses, int first, int last) {
  const ContextScope scope = context_.enter();
  const TraceRange trace("plumb");
  set_addresses(addresses, first, last);
  CUstream stream = queue_.handle();
  // A caller that captures gets the kernels themselves in its graph.
  Replay* replay =
      is_worth_a_graph(first, last) && !is_capturing(stream) ? find_replay(first, last) : nullptr;
  if (replay == nullptr) {
    for (const BoundStep& step : std::span(steps_).subspan(first, last - first)) {
      const TraceRange step_trace(step.step->name.c_str());
      enqueue(*step.work, step.frame, gpu_, stream);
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

bool GraphLaunch::is_worth_a_graph(int first, int last) const {
  size_t calls = 0;
  for (int i = first; i < last && calls < kFewestCallsInGraph; ++i)
    calls += steps_[i].work->calls.size();
  return calls >= kFewestCallsInGraph;
}

GraphLaunch::Replay* GraphLaunch::find_replay(int first, int last) {
  const auto found = std::ranges::find_if(
      replays_, [&](const Replay& replay) { return replay.first == first && replay.last == last; });
  if (found != replays_.end()) {
    replays_.splice(replays_.begin(), replays_, found);
    return &replays_.front();
  }
  if (replays_.size() == kMostReplays) replays_.pop_back();
  replays_.push_front({first, last});
  return nullptr;
}

Footprint GraphLaunch::footprint(int step) const {
  const BoundStep& bound = steps_[step];
  Footprint footprint;
  for (const BoundStep::Operand& operand : bound.operands)
    (operand.written ? footprint.writes : footprint.reads)
        .push_back({address_of(bound.frame.buffers[operand.slot]), operand.bytes});
  footprint.writes.push_back({address_of(bound.frame.workspace), bound.work->workspace_bytes});
  return footprint;
}

void GraphLaunch::record(Replay& replay) const {
  std::vector<Footprint> footprints;
  for (int i = replay.first; i < replay.last; ++i) footprints.push_back(footprint(i));
  const std::vector<std::vector<int>> waits = dependencies(footprints);

  replay.graph.emplace(context_, gpu_);
  replay.parts.clear();
  replay.frames.clear();
  for (size_t i = 0; i < waits.size(); ++i) {
    Graph::Nodes after;
    for (const int earlier : waits[i])
      for (CUgraphNode node : replay.parts[earlier].ends)
        if (std::ranges::find(after, node) == after.end()) after.push_back(node);
    const BoundStep& step = steps_[replay.first + i];
    replay.parts.push_back(replay.graph->add(*step.work, step.frame, after));
    replay.frames.push_back(step.frame);
  }
}

// The graph's edges were found from the old addresses. They still suffice if no buffer has moved
// onto another, which is so when the caller brings new inputs and outputs.
bool GraphLaunch::follow_addresses(Replay& replay) const {
  for (size_t i = 0; i < replay.frames.size(); ++i) {
    const BoundStep& step = steps_[replay.first + i];
    Frame& old = replay.frames[i];
    if (old == step.frame) continue;
    if (old.workspace != step.frame.workspace) return false;
    for (const BoundStep::Operand& operand : step.operands) {
      void* address = step.frame.buffers[operand.slot];
      if (address != old.buffers[operand.slot] && shares_memory(operand, address, replay))
        return false;
    }
    if (!replay.graph->move(replay.parts[i], *step.work, step.frame)) return false;
    old = step.frame;
  }
  return true;
}

bool GraphLaunch::shares_memory(const BoundStep::Operand& operand, void* address,
                                const Replay& replay) const {
  const Extent extent{address_of(address), operand.bytes};
  for (int i = replay.first; i < replay.last; ++i)
    for (const BoundStep::Operand& other : steps_[i].operands)
      if (other.buffer != operand.buffer && (other.written || operand.written) &&
          extent.overlaps({address_of(steps_[i].frame.buffers[other.slot]), other.bytes}))
        return true;
  return false;
}

std::vector<double> GraphLaunch::profile(const Addresses& addresses) {
  const ContextScope scope = context_.enter();
  set_addresses(addresses, 0, static_cast<int>(steps_.size()));
  return time_steps(context_, gpu_, steps_, queue_.handle());
}

}  // namespace plumb::backend::cuda
