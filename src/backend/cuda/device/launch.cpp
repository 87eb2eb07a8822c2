#include "backend/cuda/device/launch.h"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <utility>

#include "backend/cuda/device/profile.h"
#include "plumb/error.h"

namespace plumb::backend::cuda {
namespace {

constexpr size_t kMostReplays = 8;
/// Fewer calls than this are as quick to launch one by one.
constexpr size_t kFewestCallsInGraph = 3;
/// Small workspaces take turns in this much memory, so that neighbours can run side by side.
constexpr size_t kWorkspaceRing = size_t{4} << 20;
/// A caller that feeds a cache back moves this many buffers in each call, and updating their nodes
/// takes a good part of the time that they run for.
constexpr size_t kManyMovedBuffers = 24;
constexpr size_t kFewestStepsInPieces = 64;
constexpr int kPieces = 4;

/// A named range in NVIDIA's profilers. It costs nothing where none is attached.
struct TraceRange {
  explicit TraceRange(const char* name) { nvtxRangePushA(name); }
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange() { nvtxRangePop(); }
};

bool reports_faults(const Work& work) {
  const auto is_fault = [](const Argument& argument) {
    const auto* pointer = std::get_if<Pointer>(&argument);
    return pointer != nullptr && pointer->space == Pointer::Space::Fault;
  };
  return std::ranges::any_of(work.calls, [&](const Call& call) {
    const auto* kernel = std::get_if<KernelCall>(&call);
    return kernel != nullptr && std::ranges::any_of(kernel->launch.arguments, is_fault);
  });
}

/// As far as it may grow, so that the order of the steps holds for any sizes that fit.
Extent extent_of(const BoundStep& step, const BoundStep::Operand& operand) {
  return {address_of(step.frame.buffers[operand.slot]), std::max(operand.bytes, operand.capacity),
          operand.buffer};
}

std::pair<Extent, Extent> scratch_of(const BoundStep& step) {
  return {{address_of(step.frame.workspace), step.workspace_room},
          {address_of(step.frame.counters), step.counter_room}};
}

Footprint footprint(const BoundStep& step) {
  Footprint footprint;
  for (const BoundStep::Operand& operand : step.operands)
    (operand.written ? footprint.writes : footprint.reads).push_back(extent_of(step, operand));
  // A side launch's counters lie where its host's do.
  const auto [workspace, counters] = scratch_of(step);
  footprint.writes.insert(footprint.writes.end(), {workspace, counters});
  return footprint;
}

void name_next_weights(std::span<BoundStep> steps) {
  std::array<void*, 2> next{};
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    step->frame.next_weights = next;
    if (step->weights[0] != nullptr) next = step->weights;
  }
}

}  // namespace

GraphLaunch::GraphLaunch(const Context& context, const Gpu& gpu, StreamQueue& queue,
                         std::vector<BoundStep> steps, BindSteps bind_steps)
    : context_(context),
      gpu_(gpu),
      queue_(queue),
      steps_(std::move(steps)),
      bind_steps_(std::move(bind_steps)),
      workspace_offsets_(steps_.size()) {}

void GraphLaunch::resize(const Bindings& sizes, const Monitor& monitor) {
  const ContextScope scope = context_.enter();
  const size_t changed = bind_steps_(steps_, sizes_ ? &*sizes_ : nullptr, sizes, monitor);
  const bool is_first = !sizes_;
  is_mostly_new_ = !is_first && changes_most(changed, steps_.size());
  sizes_ = sizes;
  bool has_grown = false;
  const auto grow = [&](size_t& room, size_t bytes) {
    if (bytes <= room) return;
    room = padded(is_first ? bytes : 2 * bytes);
    has_grown = true;
  };
  for (BoundStep& step : steps_) {
    grow(step.workspace_room, step.work->workspace_bytes);
    grow(step.counter_room, step.work->counter_bytes);
    if (!step.frame.fault && reports_faults(*step.work)) step.frame.fault = queue_.watch_faults();
  }
  if (has_grown) place_scratch();
  if (!overlaps_launches(gpu_)) name_next_weights(steps_);
}

void GraphLaunch::place_scratch() {
  size_t ring = kWorkspaceRing;
  size_t counter_bytes = 0;
  for (const BoundStep& step : steps_) {
    ring = std::max(ring, step.workspace_room);
    counter_bytes += step.counter_room;
  }
  // Work that is queued may still use the counters that there were.
  if (Memory counters = queue_.counters(counter_bytes); counters != counters_) {
    if (counters_) synchronize(queue_.handle());
    counters_ = std::move(counters);
  }
  void* counters = counters_.get();
  size_t next = 0;
  for (size_t i = 0; i < steps_.size(); ++i) {
    BoundStep& step = steps_[i];
    step.frame.counters = counters;
    counters = advance(counters, step.counter_room);
    if (next + step.workspace_room > ring) next = 0;
    workspace_offsets_[i] = next;
    next += step.workspace_room;
    // With room to align the start.
    if (next > 0) workspace_bytes_ = std::max(workspace_bytes_, next + padded(1));
  }
}

void GraphLaunch::line_up(const Addresses& addresses, int first, int last,
                          std::vector<const BoundStep*>& due) {
  const size_t misalignment =
      padded(address_of(addresses.workspace)) - address_of(addresses.workspace);
  for (int i = first; i < last; ++i) {
    BoundStep& step = steps_[i];
    for (BoundStep::Operand& operand : step.operands) {
      step.frame.buffers[operand.slot] = addresses.buffers[operand.buffer];
      operand.capacity = addresses.capacities.empty() ? 0 : addresses.capacities[operand.buffer];
    }
    if (step.workspace_room > 0)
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
  if (first > 0 || last < std::ssize(steps_)) return run_range(addresses, first, last);
  note_moves(addresses);
  if (!keeps_moving() || is_mostly_new_) return run_range(addresses, first, last);
  // Each piece is twice as long as the one before, which the device runs while the host updates it.
  for (int piece = 0, shares = (1 << kPieces) - 1; piece < kPieces; ++piece)
    run_range(addresses, last * ((1 << piece) - 1) / shares, last * ((2 << piece) - 1) / shares);
}

void GraphLaunch::note_moves(const Addresses& addresses) {
  size_t moved = 0;
  for (size_t id = 0; id < latest_buffers_.size(); ++id)
    moved += latest_buffers_[id] != addresses.buffers[id] ? 1 : 0;
  latest_buffers_.assign(addresses.buffers.begin(), addresses.buffers.end());
  moving_runs_ = moved < kManyMovedBuffers ? 0 : std::min(moving_runs_ + 1, 2);
}

bool GraphLaunch::keeps_moving() const {
  return moving_runs_ == 2 && steps_.size() >= kFewestStepsInPieces;
}

void GraphLaunch::run_range(const Addresses& addresses, int first, int last) {
  begin_sequence(first, last);
  line_up(addresses, first, last, due_);
  run_sequence();
}

void GraphLaunch::expect(const Addresses& addresses) {
  begin_sequence(0, static_cast<int>(steps_.size()));
  const auto replay = std::ranges::find(replays_, sequence_, &Replay::sequence);
  if (is_mostly_new_ || moving_runs_ > 0 || replay == replays_.end() || !replay->graph) return;
  const ContextScope scope = context_.enter();
  line_up(addresses, 0, sequence_.last, due_);
  try {
    if (update_nodes(*replay)) return;
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
    // The addresses are the last call's, and may not suit. The next call records the graph again.
  }
  replay->graph.reset();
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
  if (std::exchange(is_mostly_new_, false) || replay == nullptr) {
    for (const BoundStep* step : due_) {
      const TraceRange step_trace(step->step->name.c_str());
      enqueue(*step->work, step->frame, gpu_, stream);
    }
    return;
  }
  try {
    if (!replay->graph || !edges_suffice(*replay) || !update_nodes(*replay)) record(*replay);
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
  const std::vector<std::vector<int>> waits = dependencies(footprints);

  replay.graph.emplace(context_, gpu_);
  replay.nodes.clear();
  replay.accesses.clear();
  replay.scratch.clear();
  for (size_t i = 0; i < waits.size(); ++i) {
    Graph::Nodes after;
    for (const int earlier : waits[i])
      for (CUgraphNode node : replay.nodes[earlier].part.ends)
        if (std::ranges::find(after, node) == after.end()) after.push_back(node);
    const BoundStep& step = *due_[i];
    replay.nodes.push_back(
        {replay.graph->add(*step.work, step.frame, after), step.work, step.frame});
    for (const BoundStep::Operand& operand : step.operands)
      replay.accesses.push_back({extent_of(step, operand), operand.written});
    replay.scratch.push_back(scratch_of(step));
  }
}

// The graph's edges were found from the old extents. They still suffice if no buffer has moved or
// grown onto another, which is so when the caller brings new inputs and outputs, or a cache grows.
bool GraphLaunch::edges_suffice(Replay& replay) const {
  std::vector<Access> changed;
  auto access = replay.accesses.begin();
  for (size_t i = 0; i < due_.size(); ++i) {
    const BoundStep& step = *due_[i];
    if (replay.scratch[i] != scratch_of(step)) return false;
    for (const BoundStep::Operand& operand : step.operands) {
      const Extent extent = extent_of(step, operand);
      const Extent old = std::exchange(access->extent, extent);
      if (old.address != extent.address || old.bytes < extent.bytes) changed.push_back(*access);
      ++access;
    }
  }
  return changed.empty() || !conflicts_with_another(std::move(changed), replay.accesses);
}

bool GraphLaunch::update_nodes(Replay& replay) const {
  for (size_t i = 0; i < due_.size(); ++i) {
    const BoundStep& step = *due_[i];
    Replay::Node& node = replay.nodes[i];
    if (node.work == step.work && node.frame == step.frame) continue;
    if (!replay.graph->update(node.part, *node.work, *step.work, step.frame)) return false;
    node.work = step.work;
    node.frame = step.frame;
  }
  return true;
}

std::vector<double> GraphLaunch::profile(const Addresses& addresses) {
  const ContextScope scope = context_.enter();
  due_.clear();
  line_up(addresses, 0, static_cast<int>(steps_.size()), due_);
  return time_steps(context_, gpu_, steps_, queue_.handle());
}

}  // namespace plumb::backend::cuda
