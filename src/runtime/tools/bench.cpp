#include "plumb/bench.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <future>
#include <numeric>

#include "core/fail.h"
#include "core/log.h"
#include "runtime/context/context_state.h"
#include "runtime/inputs/signature.h"
#include "runtime/tools/bench_jobs.h"
#include "runtime/tools/inspect.h"

namespace plumb {
namespace {

using Clock = std::chrono::steady_clock;

/// Calls are queued in bursts of about this long, so that the device never waits for the host.
constexpr double kBurstMs = 50;
constexpr int64_t kLongestBurst = 200;
constexpr int kMostStreams = 256;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// One context that makes the same call over and over.
class Caller {
 public:
  Caller(const Engine& engine, const Tensors& inputs, bool transfers)
      : context_(*engine.state(), engine.state()) {
    context_.hold_state();
    for (const auto& [name, tensor] : inputs) {
      if (std::ranges::count(engine.state_pairs(), name, &StatePair::input) > 0) {
        context_.settled_state().set(name, tensor);
        continue;
      }
      context_.set_input(name, tensor);
      if (!transfers) continue;
      const Tensor host =
          runtime::convert_input(runtime::declared_input(engine.state()->graph(), name), tensor);
      Transfer& upload = uploads_.emplace_back(transfer_of(name, host.byte_count()));
      upload.device = resources().device().allocate(std::max<size_t>(upload.bytes, 1));
      if (upload.bytes > 0) std::memcpy(upload.host.get(), host.data(), upload.bytes);
      context_.bind_input(name, {upload.device.get(), host.dtype(), host.shape()});
    }
    call();
    context_.synchronize();
    for (const TensorInfo& info : transfers ? engine.outputs() : std::vector<TensorInfo>{}) {
      if (std::ranges::count(engine.state_pairs(), info.name, &StatePair::output) > 0) continue;
      downloads_.push_back(transfer_of(info.name, runtime::byte_count(context_.output(info.name))));
    }
  }

  runtime::ContextState& context() { return context_; }

  /// The milliseconds of each call, until both limits are reached.
  std::vector<double> time(int64_t calls, double milliseconds, const Monitor& monitor) {
    std::vector<double> times;
    for (const auto start = Clock::now();
         std::ssize(times) < calls || milliseconds_since(start) < milliseconds;) {
      poll(monitor);
      // An untimed call ahead of a burst hides the time that the host takes to queue the first.
      if (burst_ > 1 && !resources().device().is_host()) call();
      resources().queue().mark();
      for (int64_t k = 0; k < burst_; ++k) {
        call();
        resources().queue().mark();
      }
      const std::vector<double> marks = resources().queue().take_marks();
      for (size_t k = 1; k < marks.size(); ++k) times.push_back(marks[k] - marks[k - 1]);
      const double fitting = kBurstMs / std::max(times.back(), kBurstMs / kLongestBurst);
      burst_ = std::max<int64_t>(static_cast<int64_t>(fitting), 1);
    }
    context_.synchronize();
    return times;
  }

 private:
  struct Transfer {
    std::string name;
    size_t bytes;
    backend::Memory host;
    backend::Memory device;
  };

  runtime::ContextResources& resources() { return context_.resources(); }

  Transfer transfer_of(const std::string& name, size_t bytes) {
    return {name, bytes, resources().device().allocate_host(std::max<size_t>(bytes, 1))};
  }

  void call() {
    for (const Transfer& t : uploads_)
      resources().queue().upload(t.device.get(), t.host.get(), t.bytes);
    context_.enqueue();
    for (const Transfer& t : downloads_) {
      resources().queue().download(t.host.get(), context_.output(t.name).data, t.bytes);
    }
  }

  std::vector<Transfer> uploads_;
  std::vector<Transfer> downloads_;
  runtime::ContextState context_;  ///< Destroyed first, which waits for the transfers.
  int64_t burst_ = 1;
};

std::vector<KernelTime> profile_kernels(runtime::ContextState& context) {
  std::unordered_map<const plan::Step*, double> times;
  runtime::Execution& execution = context.planned().execution();
  execution.profile_into(&times);
  context.enqueue();
  execution.profile_into(nullptr);

  std::vector<KernelTime> kernels;
  const runtime::Variant& variant = execution.variant();
  plan::for_each_stage(variant.program->main(), [&](const plan::Block&, const plan::Stage& stage) {
    const auto* segment = std::get_if<plan::Segment>(&stage);
    if (!segment || !times.contains(segment->steps.data())) return;
    const runtime::CompiledSegment& compiled = variant.segments.at(segment);
    const auto launch =
        compiled.executable->bind(context.resources().queue(), execution.sizes(), {});
    const auto infos =
        runtime::describe_kernels(variant, compiled, execution.sizes(), launch.get());
    for (size_t k = 0; k < infos.size(); ++k)
      kernels.push_back({infos[k], times[&segment->steps[k]]});
  });
  return kernels;
}

BenchResult::Latency summarize(std::vector<double> times) {
  std::ranges::sort(times);
  const size_t count = times.size();
  return {.min = times.front(),
          .median = (times[(count - 1) / 2] + times[count / 2]) / 2,
          .mean = std::reduce(times.begin(), times.end()) / static_cast<double>(count),
          .p99 = times[(99 * count + 99) / 100 - 1],
          .max = times.back()};
}

/// The operand type of the kernels that do most of the arithmetic.
DType main_precision(const std::vector<KernelInfo>& kernels) {
  std::map<DType, double> flops{{DType::F32, 0}};
  for (const KernelInfo& kernel : kernels) flops[kernel.precision] += kernel.flops;
  return std::ranges::max_element(flops, {}, [](const auto& entry) { return entry.second; })->first;
}

BenchResult result_of(const Engine& engine, const std::vector<std::vector<double>>& streams) {
  BenchResult result;
  result.device = fmt::format("{} ({})", engine.options().device, engine.state()->device().name());
  for (const std::vector<double>& times : streams) {
    result.calls_per_second += 1000 / summarize(times).mean;
    result.times_ms.insert(result.times_ms.end(), times.begin(), times.end());
  }
  result.iterations = std::ssize(result.times_ms);
  result.latency_ms = summarize(result.times_ms);
  return result;
}

BenchResult bench_job(const Engine& engine, const Tensors& inputs, const BenchOptions& options,
                      const Monitor& monitor) {
  if (options.generate < 0 || options.random_shapes < 0)
    fail<UsageError>("cannot make {} calls", std::min(options.generate, options.random_shapes));
  if (options.generate > 0 && options.random_shapes > 0)
    fail<UsageError>("time either a generation or random shapes, and not both");
  if (options.streams != 1 || options.profile)
    fail<UsageError>("a generation or a stream of shapes is timed on one stream, with no profile");
  return result_of(
      engine, {options.generate > 0 ? runtime::time_generation(engine, inputs, options, monitor)
                                    : runtime::time_random_shapes(engine, options, monitor)});
}

}  // namespace

BenchResult bench(const Engine& engine, const Tensors& inputs, const BenchOptions& options,
                  const Monitor& monitor) {
  if (options.generate != 0 || options.random_shapes != 0)
    return bench_job(engine, inputs, options, monitor);
  if (options.streams < 1 || options.streams > kMostStreams) {
    fail<UsageError>("cannot run {} streams; give 1 to {}", options.streams, kMostStreams);
  }
  std::list<Caller> callers;
  for (int k = 0; k < options.streams; ++k) callers.emplace_back(engine, inputs, options.transfers);
  for (Caller& caller : callers) caller.time(2, options.warm_up_ms / options.streams, monitor);

  const int64_t calls = std::max<int64_t>(options.iterations, 1);
  const double milliseconds = 1000 * options.duration_s;
  std::vector<std::future<std::vector<double>>> others;
  for (auto caller = std::next(callers.begin()); caller != callers.end(); ++caller) {
    others.push_back(
        std::async(std::launch::async, [=] { return caller->time(calls, milliseconds, {}); }));
  }
  std::vector<std::vector<double>> streams{callers.front().time(calls, milliseconds, monitor)};
  for (auto& other : others) streams.push_back(other.get());

  BenchResult result = result_of(engine, streams);
  if (options.profile && !engine.state()->is_reference()) {
    result.kernels = profile_kernels(callers.front().context());
    std::vector<KernelInfo> kernels;
    for (const KernelTime& timed : result.kernels) kernels.push_back(timed.kernel);
    const auto ceilings = engine.state()->device().ceilings(main_precision(kernels));
    result.peak_flops = ceilings.flops;
    result.peak_bytes_per_second = ceilings.bytes_per_second;
  }
  return result;
}

}  // namespace plumb
