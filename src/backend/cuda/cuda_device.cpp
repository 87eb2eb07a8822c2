#include <mutex>

#include "backend/architectures.h"
#include "backend/cuda/embedded.h"
#include "backend/cuda/executable.h"
#include "core/fail.h"

namespace plumb::backend {
namespace cuda {
namespace {

/// What a device and its executables share. The tuner's lock guards the weights too.
struct Shared {
  Shared(Hardware chosen, std::shared_ptr<Cache> cache)
      : hardware(std::move(chosen)),
        context(hardware),
        weights(context),
        tuner(context, hardware, weights, std::move(cache)) {}

  Hardware hardware;
  Context context;
  Weights weights;
  Tuner tuner;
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
    const std::scoped_lock lock(shared_.tuner);
    std::vector<std::unique_ptr<Executable>> executables;
    std::vector<const CudaExecutable*> made;
    for (const Unit& unit : units) {
      auto executable = std::make_unique<CudaExecutable>(shared_.context, shared_.hardware.gpu,
                                                         shared_.tuner, shared_.weights, unit);
      made.push_back(executable.get());
      executables.push_back(std::move(executable));
    }
    CudaExecutable::prepare(made, typical, monitor);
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
