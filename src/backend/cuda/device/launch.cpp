#include "backend/cuda/device/launch.h"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <map>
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

uint64_t capacity_of(const Addresses& addresses, plan::BufferId buffer) {
  return addresses.capacities.empty() ? 0 : addresses.capacities[buffer];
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
  for (const BoundStep::Operand& operand : step.operands) {
    if (operand.written) footprint.writes.push_back(extent_of(step, operand));
    if (operand.read || !operand.written) footprint.reads.push_back(extent_of(step, operand));
  }
  // A side launch's counters lie where its host's do.
  const auto [workspace, counters] = scratch_of(step);
  footprint.writes.insert(footprint.writes.end(), {workspace, counters});
  return footprint;
}

void name_next_weights(std::span<BoundStep> steps) {
  std::array<void*, 2> next{};
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (std::exchange(step->frame.next_weights, next) != next) step->is_stale = true;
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
      workspace_offsets_(steps_.size()) {
  std::map<plan::BufferId, std::vector<int>> users;
  for (int i = 0; i < std::ssize(steps_); ++i)
    for (const BoundStep::Operand& operand : steps_[i].operands) users[operand.buffer].push_back(i);
  for (auto& [buffer, using_it] : users) followed_.push_back({buffer, {}, {}, std::move(using_it)});
}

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
    if (!step.is_stale) continue;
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
  mark_all_stale();
}

void GraphLaunch::mark_all_stale() {
  for (BoundStep& step : steps_) step.is_stale = true;
}

size_t GraphLaunch::follow(const Addresses& addresses) {
  const std::pair shared(addresses.workspace, addresses.overflows);
  if (std::exchange(workspace_and_overflows_, shared) != shared) mark_all_stale();
  size_t moved = 0;
  for (Followed& seen : followed_) {
    void* address = addresses.buffers[seen.buffer];
    const uint64_t capacity = capacity_of(addresses, seen.buffer);
    if (address == seen.address && capacity == seen.capacity) continue;
    moved += seen.address && address != seen.address ? 1 : 0;
    seen.address = address;
    seen.capacity = capacity;
    for (const int step : seen.steps) steps_[step].is_stale = true;
  }
  return moved;
}

void GraphLaunch::line_up(const Addresses& addresses, int first, int last,
                          std::vector<const BoundStep*>& due) {
  const size_t misalignment =
      padded(address_of(addresses.workspace)) - address_of(addresses.workspace);
  for (int i = first; i < last; ++i) {
    BoundStep& step = steps_[i];
    due.push_back(&step);
    if (!std::exchange(step.is_stale, false)) continue;
    ++step.version;
    for (BoundStep::Operand& operand : step.operands) {
      step.frame.buffers[operand.slot] = addresses.buffers[operand.buffer];
      operand.capacity = capacity_of(addresses, operand.buffer);
    }
    if (step.workspace_room > 0)
      step.frame.workspace = advance(addresses.workspace, misalignment + workspace_offsets_[i]);
    step.frame.overflow = addresses.overflows ? addresses.overflows + step.step->id : nullptr;
  }
}

void GraphLaunch::begin_sequence(int first, int last) {
  sequence_.first = first;
  sequence_.last = last;
  sequence_.side_launches.clear();
  due_.clear();
}

void GraphLaunch::run(const Addresses& addresses, int first, int last) {
  const size_t moved = follow(addresses);
  if (first > 0 || last < std::ssize(steps_)) return run_range(addresses, first, last);
  moving_runs_ = moved < kManyMovedBuffers ? 0 : std::min(moving_runs_ + 1, 2);
  if (!keeps_moving() || is_mostly_new_) return run_range(addresses, first, last);
  // Each piece is twice as long as the one before, which the device runs while the host updates it.
  for (int piece = 0, shares = (1 << kPieces) - 1; piece < kPieces; ++piece)
    run_range(addresses, last * ((1 << piece) - 1) / shares, last * ((2 << piece) - 1) / shares);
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
  follow(addresses);
  line_up(addresses, 0, sequence_.last, due_);
  try {
    if (update_nodes(*replay)) {
      // An input that has grown where it was may seem to conflict. The run then checks again.
      edges_suffice(*replay);
      if (!is_capturing(queue_.handle())) replay->graph->upload(queue_.handle());
      return;
    }
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
    // The addresses are the last call's, and may not suit. The next call records the graph again.
  }
  replay->graph.reset();
}

void GraphLaunch::run_with(const Addresses& addresses, int steps,
                           std::span<const SideLaunch> side_launches) {
  begin_sequence(0, steps);
  follow(addresses);
  int done = 0;
  for (const SideLaunch& side_launch : side_launches) {
    auto& other = dynamic_cast<GraphLaunch&>(*side_launch.launch);
    line_up(addresses, done, side_launch.after + 1, due_);
    other.follow(side_launch.addresses);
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
    if (!replay->graph || !update_nodes(*replay) || !edges_suffice(*replay)) record(*replay);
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
  // A step with nothing to launch would only pass on edges that others imply, and the driver is
  // quickest with a plain chain.
  std::vector<Footprint> footprints;
  for (const BoundStep* step : due_)
    if (!step->work->calls.empty()) footprints.push_back(footprint(*step));
  const std::vector<std::vector<int>> waits = dependencies(footprints);

  replay.graph.emplace(context_, gpu_);
  replay.nodes.clear();
  replay.accesses.clear();
  replay.unchecked.clear();
  std::vector<Graph::Nodes> ends;  // By footprint.
  for (const BoundStep* due : due_) {
    const BoundStep& step = *due;
    Graph::Part part;
    if (!step.work->calls.empty()) {
      Graph::Nodes after;
      for (const int earlier : waits[ends.size()])
        for (CUgraphNode node : ends[earlier])
          if (std::ranges::find(after, node) == after.end()) after.push_back(node);
      part = replay.graph->add(*step.work, step.frame, after);
      ends.push_back(part.ends);
    }
    replay.nodes.push_back({std::move(part), step.work, step.frame, step.version,
                            replay.accesses.size(), scratch_of(step)});
    for (const BoundStep::Operand& operand : step.operands)
      replay.accesses.push_back({extent_of(step, operand), operand.written});
  }
}

bool GraphLaunch::update_nodes(Replay& replay) const {
  for (size_t i = 0; i < due_.size(); ++i) {
    const BoundStep& step = *due_[i];
    Replay::Node& node = replay.nodes[i];
    if (std::exchange(node.version, step.version) == step.version) continue;
    if (!note_accesses(replay, node, step)) return false;
    if (node.work == step.work && node.frame == step.frame) continue;
    if (!replay.graph->update(node.part, *node.work, *step.work, step.frame)) return false;
    node.work = step.work;
    node.frame = step.frame;
  }
  return true;
}

bool GraphLaunch::note_accesses(Replay& replay, const Replay::Node& node, const BoundStep& step) {
  if (node.scratch != scratch_of(step)) return false;
  size_t index = node.first_access;
  for (const BoundStep::Operand& operand : step.operands) {
    const Extent extent = extent_of(step, operand);
    const Extent old = std::exchange(replay.accesses[index].extent, extent);
    // While a buffer was empty, its readers may have been given no edge from its writer.
    if (old.bytes == 0 && extent.bytes > 0) return false;
    if (old.address != extent.address || old.bytes < extent.bytes)
      replay.unchecked.push_back(index);
    ++index;
  }
  return true;
}

// The graph's edges were found from the old extents. They still suffice if no buffer has moved or
// grown onto another, which is so when the caller brings new inputs and outputs, or a cache grows.
bool GraphLaunch::edges_suffice(Replay& replay) {
  if (replay.unchecked.empty()) return true;
  std::vector<Access> changed;
  changed.reserve(replay.unchecked.size());
  for (const size_t index : replay.unchecked) changed.push_back(replay.accesses[index]);
  if (conflicts_with_another(std::move(changed), replay.accesses)) return false;
  replay.unchecked.clear();
  return true;
}

std::vector<double> GraphLaunch::profile(const Addresses& addresses) {
  const ContextScope scope = context_.enter();
  due_.clear();
  follow(addresses);
  line_up(addresses, 0, static_cast<int>(steps_.size()), due_);
  return time_steps(context_, gpu_, steps_, queue_.handle());
}

}  // namespace plumb::backend::cuda
