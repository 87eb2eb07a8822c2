#include "backend/cuda/tuning/timer.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "backend/cuda/device/graph.h"
#include "backend/cuda/device/order.h"
#include "core/fail.h"
#include "core/narrow.h"
#include "plan/step_facts.h"

namespace plumb::backend::cuda {
namespace {

constexpr int kMostRepeats = 12;
constexpr int kRounds = 7;
constexpr double kMicrosecondsPerGraph = 300;
/// A prime, so that no row or image repeats another.
constexpr int64_t kNoiseElements = 65521;
constexpr int64_t kSamplePieces = 8;
constexpr int64_t kSamplePieceElements = 2048;
/// NaN in every float type, so that an element that is not written shows.
constexpr uint8_t kPoison = 0xff;

bool is_constant(const plan::Buffer& buffer) { return buffer.role == plan::Buffer::Role::Constant; }

/// A convolution may read some regions of a Concat's buffer and write another.
bool is_only_written(const Task& task, plan::BufferId buffer) {
  return task.writes(buffer) &&
         !(task.step.as<plan::Conv>() && std::ranges::count(task.step.reads, buffer) > 0);
}

Tensor noise(DType type) {
  std::mt19937 random(1);  // Every run times the same data.
  std::vector<float> values(kNoiseElements);
  for (float& value : values) value = static_cast<float>(random() >> 8) / (1 << 23) - 1;
  if (bit_size(type) <= 8) {
    // Codes are mostly small, as those of real activations are, but reach both ends of their range.
    const ValueRange range = value_range(type);
    for (float& value : values) {
      const double end = value < 0 && range.low < 0 ? range.low : range.high;
      value = static_cast<float>(std::abs(value * value * value) * end);
    }
  }
  return Tensor({kNoiseElements}, values).to(type);
}

/// Other processes on the GPU can only add to a time.
double lower_quartile(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 4];
}

}  // namespace

struct CandidateTimer::Runner {
  const Candidate& candidate;
  const Placement& placement;
  Trial& trial;
  /// Each has its own copy of the weights, as far as those fit.
  std::vector<Frame> frames;
  Owned<CUevent> start;
  Owned<CUevent> end;
  std::optional<Graph> graph;
  std::vector<double> times;

  template <class Run>
  void clock(CUstream stream, const Run& run) const {
    check(driver().cuEventRecord(start.get(), stream), "record a CUDA event");
    run();
    check(driver().cuEventRecord(end.get(), stream), "record a CUDA event");
  }
  double microseconds() const { return 1e3 * milliseconds_between(start, end); }
};

CandidateTimer::CandidateTimer(const Context& context, const Hardware& hardware)
    : context_(context),
      gpu_(hardware.gpu),
      stream_(context.create_stream()),
      flush_bytes_(2 * static_cast<size_t>(hardware.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE))),
      flush_(context.allocate(flush_bytes_)) {}

std::vector<Trial> CandidateTimer::time(const Task& task, const Bindings& sizes,
                                        std::span<const Candidate> candidates,
                                        std::span<const Placement> placements) {
  std::vector<Trial> trials(candidates.size());
  std::vector<Runner> runners;
  for (size_t i = 0; i < candidates.size(); ++i) {
    trials[i].family = static_cast<int>(candidates[i].tactic->family);
    runners.push_back({candidates[i],
                       placements[i],
                       trials[i],
                       {},
                       context_.create_event(),
                       context_.create_event()});
  }
  lay_out(task, sizes, runners);

  std::vector<Runner*> able;
  double quickest = HUGE_VAL;
  for (Runner& runner : runners) {
    try_once(task, sizes, runner);
    if (!runner.trial.failure.empty()) continue;
    able.push_back(&runner);
    quickest = std::min(quickest, runner.trial.microseconds);
  }
  // A single launch is timed with the host's overhead, which for a library can be this much.
  std::erase_if(able,
                [&](Runner* runner) { return runner->trial.microseconds > 3 * quickest + 200; });
  time_in_graphs(able, quickest);
  return trials;
}

void CandidateTimer::lay_out(const Task& task, const Bindings& sizes, std::span<Runner> runners) {
  size_t total = 0;
  const auto reserve = [&](size_t bytes) { return std::exchange(total, total + padded(bytes)); };
  std::vector<size_t> offsets;
  offsets.reserve(task.buffers.size());
  for (const plan::Buffer& buffer : task.buffers)
    offsets.push_back(reserve(is_constant(buffer) ? 0 : buffer.bytes().evaluate(sizes)));
  size_t workspace_bytes = 0;
  size_t counter_bytes = 0;
  std::map<void*, Extent> weights;  // Where each one's first copy is in the scratch memory.
  for (const Runner& runner : runners) {
    workspace_bytes = std::max(workspace_bytes, runner.candidate.work->workspace_bytes);
    counter_bytes = std::max(counter_bytes, runner.candidate.work->counter_bytes);
    for (const auto& weight : runner.placement.weights)
      weights[weight->memory.get()].bytes = weight->bytes;
  }
  const size_t workspace = reserve(workspace_bytes);
  const size_t counters = reserve(counter_bytes);
  const size_t fault = reserve(sizeof(int));
  const size_t first_copy = total;
  for (auto& [original, extent] : weights) extent.address = reserve(extent.bytes);
  const size_t copy_bytes = total - first_copy;
  const size_t copies = std::min<size_t>(kMostRepeats, flush_bytes_ / (copy_bytes + 1) + 1);
  total = first_copy + (copies - 1) * copy_bytes;

  if (total > scratch_bytes_) {
    scratch_.reset();
    scratch_bytes_ = 0;
    scratch_ = context_.allocate(total);
    scratch_bytes_ = total;
  }
  const auto at = [&](size_t offset) { return advance(scratch_.get(), offset); };
  for (size_t i = 0; i < task.buffers.size(); ++i)
    if (!is_constant(task.buffers[i]) && !is_only_written(task, static_cast<int>(i)))
      fill(at(offsets[i]), task.buffers[i].dtype, task.buffers[i].bytes().evaluate(sizes));
  for (size_t n = 0; n + 1 < copies; ++n)
    for (const auto& [original, extent] : weights)
      copy(at(extent.address + n * copy_bytes), original, extent.bytes, stream_.get());

  for (Runner& runner : runners) {
    Frame frame = runner.placement.frame;
    for (size_t i = 0; i < task.buffers.size(); ++i)
      if (!is_constant(task.buffers[i])) frame.buffers[i] = at(offsets[i]);
    frame.workspace = at(workspace);
    frame.counters = at(counters);
    frame.fault = at(fault);
    runner.frames.assign(copies, frame);
    for (size_t n = 0; n + 1 < copies; ++n)
      for (auto* addresses : {&runner.frames[n + 1].buffers, &runner.frames[n + 1].packed})
        for (void*& address : *addresses)
          if (weights.contains(address)) address = at(weights[address].address + n * copy_bytes);
    // Each repeat's weights are the next weights of the one before.
    const auto [start, end] = runner.placement.largest();
    for (size_t n = 0; start != nullptr && n + 1 < copies; ++n) {
      const size_t offset = weights[start].address + n * copy_bytes;
      runner.frames[n].next_weights = {at(offset), at(offset + weights[start].bytes)};
    }
  }
}

// Integers that are wider than codes are zero, since they may be indices. Masks let everything
// through.
void CandidateTimer::fill(void* device, DType type, size_t bytes) {
  if (type == DType::Bool || (is_integer(type) && bit_size(type) > 8))
    return fill_bytes(device, type == DType::Bool ? 1 : 0, bytes, stream_.get());
  const size_t period = kNoiseElements * byte_size(type);
  Memory& pattern = noise_[type];
  if (!pattern) {
    pattern = context_.allocate(period);
    upload(pattern.get(), noise(type).data(), period, stream_.get());
  }
  copy(device, pattern.get(), std::min(period, bytes), stream_.get());
  for (size_t done = period; done < bytes; done *= 2)
    copy(advance(device, done), device, std::min(done, bytes - done), stream_.get());
}

void CandidateTimer::try_once(const Task& task, const Bindings& sizes, Runner& runner) {
  const Frame& frame = runner.frames[0];
  const Work& work = *runner.candidate.work;
  CUstream stream = stream_.get();
  fill_bytes(frame.counters, 0, work.counter_bytes, stream);
  for (const plan::BufferId output : task.step.writes)
    if (is_only_written(task, output))
      fill_bytes(frame.buffers[output], kPoison, task.buffers[output].bytes().evaluate(sizes),
                 stream);
  try {
    // The first launch loads a library's code.
    enqueue(work, frame, gpu_, stream);
    runner.clock(stream, [&] { enqueue(work, frame, gpu_, stream); });
  } catch (const DeviceError& error) {
    runner.trial.failure = error.what();
  }
  // A fault on the device spoils the whole context, so there is no going on without this candidate.
  check(driver().cuStreamSynchronize(stream),
        fmt::format("run the tactic {} for {} (--disable tactic:{} switches it off)",
                    runner.candidate.tactic->name, task.step.name, runner.candidate.tactic->name));
  if (!runner.trial.failure.empty()) return;
  runner.trial.microseconds = runner.microseconds();
  for (const plan::BufferId output : task.step.writes)
    if (!plan::is_scratch(task.step, output))
      runner.trial.samples.push_back(sample(frame.buffers[output], task.buffers[output].dtype,
                                            task.buffers[output].count.evaluate(sizes)));
}

// Evenly spaced pieces, both ends among them, since that is where tiles are ragged.
Tensor CandidateTimer::sample(const void* device, DType type, int64_t count) {
  const int64_t pieces = count > kSamplePieces * kSamplePieceElements ? kSamplePieces : 1;
  const int64_t length = pieces > 1 ? kSamplePieceElements : count;
  const auto width = static_cast<int64_t>(byte_size(type));
  Tensor values = Tensor::uninitialized(type == DType::Bool ? DType::U8 : type, {pieces * length});
  for (int64_t piece = 0; piece < pieces; ++piece) {
    const int64_t start = (count - length) * piece / (kSamplePieces - 1);
    download(advance(values.data(), piece * length * width),
             static_cast<const char*>(device) + start * width, length * width, stream_.get());
  }
  synchronize(stream_.get());
  return values;
}

// The runners take turns, so that a change in the GPU's clock rate falls on all alike.
void CandidateTimer::time_in_graphs(std::vector<Runner*> runners, double quickest) {
  const int repeats =
      std::clamp(static_cast<int>(kMicrosecondsPerGraph / quickest), 2, kMostRepeats);
  CUstream stream = stream_.get();
  for (Runner* runner : runners) {
    Graph& graph = runner->graph.emplace(context_, gpu_);
    Graph::Nodes ends;
    for (int i = 0; i < repeats; ++i)
      ends =
          graph.add(*runner->candidate.work, runner->frames[i % runner->frames.size()], ends).ends;
    graph.launch(stream);
  }
  for (int round = 0; round < kRounds && !runners.empty(); ++round) {
    for (Runner* runner : runners) {
      fill_bytes(flush_.get(), 0, flush_bytes_, stream);
      runner->clock(stream, [&] { runner->graph->launch(stream); });
    }
    synchronize(stream);
    double best = HUGE_VAL;
    for (Runner* runner : runners) {
      runner->times.push_back(runner->microseconds() / repeats);
      runner->trial.microseconds = lower_quartile(runner->times);
      best = std::min(best, runner->trial.microseconds);
    }
    if (round > 0)
      std::erase_if(runners,
                    [&](Runner* runner) { return runner->trial.microseconds > 1.3 * best; });
  }
}

}  // namespace plumb::backend::cuda
