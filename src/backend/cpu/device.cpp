#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <numeric>
#include <utility>

#include "backend/backend.h"
#include "backend/cpu/memory.h"
#include "backend/cpu/routines.h"
#include "backend/cpu/simd/codes.h"
#include "core/held_team.h"
#include "core/log.h"
#include "core/parallel.h"
#include "plan/half_range.h"
#include "plan/step_facts.h"
#include "plumb/cancel.h"

namespace plumb::backend {
namespace cpu {
namespace {

using Clock = std::chrono::steady_clock;
using Routines = std::vector<std::unique_ptr<Routine>>;

double milliseconds(Clock::duration span) {
  return std::chrono::duration<double, std::milli>(span).count();
}

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

/// Work is done by the time that it has been queued.
class CpuQueue final : public Queue {
 public:
  void set_stream(void*) override {}
  void upload(void* device, const void* host, size_t bytes) override { copy(device, host, bytes); }
  void download(void* host, const void* device, size_t bytes) override {
    copy(host, device, bytes);
  }
  void copy(void* to, const void* from, size_t bytes) override {
    if (bytes > 0 && to != from) std::memmove(to, from, bytes);
  }

  void end_call() override { call_has_failed_ = false; }
  std::optional<int> synchronize() override {
    end_call();
    return std::exchange(fault_, std::nullopt);
  }
  void report_fault(int step) {
    fault_ = std::min(step, fault_.value_or(step));
    call_has_failed_ = true;
  }
  /// The rest of such a call is left out, so that a bad request costs a server little.
  bool call_has_failed() const { return call_has_failed_; }
  bool has_fault() const { return fault_.has_value(); }

  void mark() override { marks_.push_back(Clock::now()); }
  std::vector<double> take_marks() override {
    std::vector<double> times;
    times.reserve(marks_.size());
    for (const Clock::time_point mark : marks_) times.push_back(milliseconds(mark - marks_[0]));
    marks_.clear();
    return times;
  }

 private:
  std::optional<int> fault_;
  bool call_has_failed_ = false;
  std::vector<Clock::time_point> marks_;
};

class CpuLaunch final : public Launch {
 public:
  CpuLaunch(const plan::Segment& segment, const Routines& routines,
            std::span<const std::vector<int>> symbols, std::span<const int> overflow_limits,
            const Bindings& sizes, int threads, CpuQueue& queue)
      : segment_(segment),
        routines_(routines),
        symbols_(symbols),
        overflow_limits_(overflow_limits),
        queue_(queue),
        threads_(threads),
        tasks_(routines.size()),
        shared_spreads_(routines.size()) {
    resize(sizes, {});
  }

  void resize(const Bindings& sizes, const Monitor&) override {
    const auto differs = [&](int id) { return sizes[id] != sizes_[id]; };
    for (size_t step = 0; step < tasks_.size(); ++step) {
      if (tasks_[step] && std::ranges::none_of(symbols_[step], differs)) continue;
      const Task& task = *(tasks_[step] = routines_[step]->bind(sizes, threads_));
      shared_bytes_ = std::max(shared_bytes_, round_up(task.shared_bytes(), kCacheLine));
      thread_bytes_ =
          std::max(thread_bytes_, round_up(task.thread_bytes(), kCacheLine) + kCacheLine);
    }
    sizes_ = sizes;
  }

  size_t workspace_bytes() const override {
    return kCacheLine + shared_bytes_ + threads_ * thread_bytes_;
  }
  std::string tactic(int step) const override { return tasks_.at(step)->tactic(); }

  void run(const Addresses& addresses, int first, int last) override {
    // Steps that are too small to share must not pay for waking the threads.
    if (std::reduce(shared_spreads_.begin() + first, shared_spreads_.begin() + last) < 2)
      return run_steps(addresses, first, last, nullptr);
    const auto steps = [&](HeldTeam& team) { run_steps(addresses, first, last, &team); };
    HeldTeam::hold(threads_, std::cref(steps));  // A copy would be allocated.
  }

  std::vector<double> profile(const Addresses& addresses) override {
    std::vector<double> times(tasks_.size());
    for (int step = 0; step < std::ssize(tasks_); ++step) {
      const Clock::time_point start = Clock::now();
      run(addresses, step, step + 1);
      times[step] = milliseconds(Clock::now() - start);
    }
    return times;
  }

 private:
  void run_steps(const Addresses& addresses, int first, int last, HeldTeam* team) {
    const auto start = reinterpret_cast<intptr_t>(addresses.workspace);
    auto* memory = static_cast<std::byte*>(addresses.workspace) + (-start & (kCacheLine - 1));
    std::atomic<bool> fault = false;
    std::atomic<bool> overflowed = false;
    Frame frame{.buffers = addresses.buffers,
                .shared = memory + threads_ * thread_bytes_,
                .threads_memory = memory,
                .thread_stride = thread_bytes_,
                .threads = threads_,
                .index_fault = &fault,
                .team = team};
    for (int step = first; step < last && !queue_.call_has_failed(); ++step) {
      CancelWhen::poll();
      const int id = segment_.steps[step].id;
      const auto* scatter = segment_.steps[step].as<plan::Scatter>();
      if (scatter && scatter->data == scatter->output && queue_.has_fault()) continue;
      frame.overflow = {addresses.overflows ? overflow_limits_[step] : 0, &overflowed};
      shared_spreads_[step] = 0;
      frame.shared_spreads = &shared_spreads_[step];
      tasks_[step]->run(frame);
      if (fault.exchange(false)) queue_.report_fault(id);
      if (addresses.overflows && overflowed.exchange(false)) addresses.overflows[id] = 1;
    }
  }

  const plan::Segment& segment_;
  const Routines& routines_;
  std::span<const std::vector<int>> symbols_;
  std::span<const int> overflow_limits_;
  CpuQueue& queue_;
  int threads_;
  std::vector<std::unique_ptr<Task>> tasks_;
  std::vector<int64_t> shared_spreads_;  ///< By step, in its last run.
  Bindings sizes_;
  int64_t shared_bytes_ = 0;
  int64_t thread_bytes_ = 0;
};

class CpuExecutable final : public Executable {
 public:
  /// One step after another, so that only one weight is ever in memory twice.
  CpuExecutable(const Unit& unit, std::shared_ptr<Weights> weights, int threads,
                const Monitor& monitor)
      : segment_(*unit.segment), weights_(std::move(weights)), threads_(threads) {
    const Resources resources{*unit.buffers, *weights_, threads};
    for (const plan::Step& step : segment_.steps) {
      poll(monitor);
      const bool is_safe = plan::buffers_that_may_overflow(step, *unit.buffers).empty();
      overflow_limits_.push_back(is_safe ? 0 : unit.overflow_limit);
      symbols_.push_back(plan::symbols_of(step, *unit.buffers));
      routines_.push_back(
          std::visit([&](const auto& work) { return compile(work, resources); }, step.work));
    }
  }

  std::unique_ptr<Launch> bind(Queue& queue, const Bindings& sizes, const Monitor&) const override {
    return std::make_unique<CpuLaunch>(segment_, routines_, symbols_, overflow_limits_, sizes,
                                       threads_, dynamic_cast<CpuQueue&>(queue));
  }

 private:
  const plan::Segment& segment_;
  std::shared_ptr<Weights> weights_;
  int threads_;
  Routines routines_;
  // By step.
  std::vector<std::vector<int>> symbols_;
  std::vector<int> overflow_limits_;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : threads_(threads > 0 ? threads : available_threads()) {}

  std::string name() const override { return processor_name(); }
  std::string fingerprint() const override { return fmt::format("cpu {}", vector_maps().target); }
  rewrite::Target target() const override {
    rewrite::Target target = rewrite::Target::cpu();
    target.int8_products = target.int8_grouped = code_products().are_fast;
    return target;
  }
  bool is_host() const override { return true; }

  Memory allocate(size_t bytes) override { return allocate_memory(bytes); }
  Memory allocate_host(size_t bytes) override { return allocate_memory(bytes); }
  std::unique_ptr<Queue> create_queue() override { return std::make_unique<CpuQueue>(); }

  std::vector<std::unique_ptr<Executable>> compile(std::span<const Unit> units, const Bindings&,
                                                   const Monitor& monitor) override {
    std::vector<std::unique_ptr<Executable>> executables;
    executables.reserve(units.size());
    weights_.forget_unused();
    const auto weights = std::make_shared<Weights>(weights_);
    for (const Unit& unit : units)
      executables.push_back(std::make_unique<CpuExecutable>(unit, weights, threads_, monitor));
    return executables;
  }

  uint64_t weight_bytes() const override { return weights_.bytes(); }
  Ceilings ceilings(DType) const override { return {}; }

 private:
  int threads_;
  WeightPool weights_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Device> open_cpu(int threads) { return std::make_unique<cpu::CpuDevice>(threads); }

std::vector<Finding> survey_cpu() {
  return {{"CPU", fmt::format("{}, {} threads, {}", cpu::processor_name(), available_threads(),
                              cpu::vector_maps().target)}};
}

}  // namespace plumb::backend
