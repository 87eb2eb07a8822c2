#include <mutex>
#include <set>

#include "backend/architectures.h"
#include "backend/cuda/device/launch.h"
#include "backend/cuda/embedded.h"
#include "backend/cuda/tuning/tuner.h"
#include "core/fail.h"
#include "plan/half_range.h"

namespace plumb::backend {
namespace cuda {
namespace {

/// What a device and its executables share. The mutex guards the weights and the tuner.
struct Shared {
  Shared(Hardware chosen, std::shared_ptr<Cache> cache)
      : hardware(std::move(chosen)),
        context(hardware),
        weights(context),
        tuner(context, hardware, weights, std::move(cache)) {}

  Hardware hardware;
  Context context;
  std::mutex mutex;
  Weights weights;
  Tuner tuner;
};

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(Shared& shared, const Unit& unit) : shared_(shared), unit_(unit) {
    for (const plan::Step& step : unit.segment->steps) {
      Task task = make_task(step, *unit.buffers, buffers_.emplace_back());
      if (!plan::buffers_that_may_overflow(step, *unit.buffers).empty())
        task.overflow_limit = unit.overflow_limit;
      tasks_.push_back(&shared.tuner.enter(std::move(task)));
    }
  }

  std::unique_ptr<Launch> bind(Queue& queue, const Bindings& sizes,
                               const Monitor& monitor) const override {
    const ContextScope scope = shared_.context.enter();
    const std::scoped_lock lock(shared_.mutex);
    std::vector<Placement> placements = prepare(shared_, {this}, sizes, monitor);
    std::vector<BoundStep> steps;
    steps.reserve(tasks_.size());
    for (size_t i = 0; i < tasks_.size(); ++i) {
      const Candidate& chosen = tasks_[i]->current;
      steps.push_back({&unit_.segment->steps[i], chosen.tactic->name, chosen.work,
                       operands(i, sizes), std::move(placements[i].frame)});
    }
    return std::make_unique<GraphLaunch>(shared_.context, shared_.hardware.gpu,
                                         dynamic_cast<StreamQueue&>(queue), std::move(steps));
  }

  /// Chooses the executables' tactics for these sizes, and gives the constants of all their steps.
  static std::vector<Placement> prepare(Shared& shared,
                                        const std::vector<const CudaExecutable*>& executables,
                                        const Bindings& sizes, const Monitor& monitor) {
    std::vector<TunedTask*> tuned_tasks;
    std::vector<Use> uses;
    for (const CudaExecutable* executable : executables) {
      for (size_t i = 0; i < executable->tasks_.size(); ++i) {
        tuned_tasks.push_back(executable->tasks_[i]);
        uses.push_back({&tuned_tasks.back()->current});
        for (const plan::BufferId buffer : executable->buffers_[i])
          uses.back().buffers.push_back(&(*executable->unit_.buffers)[buffer]);
      }
    }
    shared.tuner.settle(tuned_tasks, sizes, monitor);
    std::vector<Placement> placements = place_constants(uses, shared.weights, monitor);
    auto placement = placements.begin();
    for (const CudaExecutable* executable : executables)
      for (size_t i = 0; i < executable->tasks_.size(); ++i, ++placement)
        executable->weights_.insert(placement->weights.begin(), placement->weights.end());
    return placements;
  }

 private:
  std::vector<BoundStep::Operand> operands(size_t step, const Bindings& sizes) const {
    const Task& task = tasks_[step]->candidates.task();
    std::vector<BoundStep::Operand> list;
    for (int slot = 0; slot < std::ssize(task.buffers); ++slot)
      if (task.buffers[slot].role != plan::Buffer::Role::Constant)
        list.push_back({slot, buffers_[step][slot],
                        static_cast<uint64_t>(task.buffers[slot].bytes().evaluate(sizes)),
                        task.writes(slot)});
    return list;
  }

  Shared& shared_;
  Unit unit_;
  // By step: its tuned task, and the block's ids of its task's buffers.
  std::vector<TunedTask*> tasks_;
  std::vector<std::vector<plan::BufferId>> buffers_;
  /// All that any of its launches has wanted.
  mutable std::set<std::shared_ptr<const Weight>> weights_;
};

class CudaDevice final : public Device {
 public:
  CudaDevice(Hardware hardware, std::shared_ptr<Cache> cache)
      : shared_(std::move(hardware), std::move(cache)) {}

  std::string name() const override { return shared_.hardware.name; }

  // The libraries' versions are not here, since they would have to be loaded to say. A cached
  // algorithm carries its library's version instead.
  std::string fingerprint() const override {
    const Gpu& gpu = shared_.hardware.gpu;
    return fmt::format("{}, sm_{}, {} multiprocessors, {}, kernels {}", name(), gpu.architecture,
                       gpu.multiprocessors, driver_version(), embedded_digest());
  }

  rewrite::Target target() const override { return gpu_target(shared_.hardware.gpu.architecture); }
  bool is_host() const override { return false; }

  Memory allocate(size_t bytes) override {
    const ContextScope scope = shared_.context.enter();
    return shared_.context.allocate(bytes);
  }

  Memory allocate_host(size_t bytes) override {
    const ContextScope scope = shared_.context.enter();
    return pinned_.allocate(shared_.context, bytes);
  }

  std::unique_ptr<Queue> create_queue() override {
    const ContextScope scope = shared_.context.enter();
    return std::make_unique<StreamQueue>(shared_.context, pinned_);
  }

  std::vector<std::unique_ptr<Executable>> compile(std::span<const Unit> units,
                                                   const Bindings& typical,
                                                   const Monitor& monitor) override {
    const ContextScope scope = shared_.context.enter();
    const std::scoped_lock lock(shared_.mutex);
    std::vector<std::unique_ptr<Executable>> executables;
    std::vector<const CudaExecutable*> made;
    for (const Unit& unit : units) {
      auto executable = std::make_unique<CudaExecutable>(shared_, unit);
      made.push_back(executable.get());
      executables.push_back(std::move(executable));
    }
    CudaExecutable::prepare(shared_, made, typical, monitor);
    return executables;
  }

  uint64_t weight_bytes() const override { return shared_.weights.bytes(); }
  Ceilings ceilings(DType type) const override { return shared_.hardware.ceilings(type); }

 private:
  Shared shared_;
  PinnedMemory pinned_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Device> open_cuda(int ordinal, std::shared_ptr<Cache> cache,
                                  std::string_view as_gpu) {
  cuda::Hardware hardware(ordinal);
  hardware.restrict_to(as_gpu);
  return std::make_unique<cuda::CudaDevice>(std::move(hardware), std::move(cache));
}

}  // namespace plumb::backend
