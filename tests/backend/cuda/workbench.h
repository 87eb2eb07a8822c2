#pragma once

#include <gtest/gtest.h>

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "backend/cuda/tactic.h"

/// Builds segments by hand and runs them on the GPU.
namespace plumb::backend::cuda {

#define REQUIRE_GPU() \
  if (cuda_device_count() == 0) GTEST_SKIP() << "there is no GPU"

/// The first GPU as open_cuda() sees it; nothing if there is none, or it cannot run as `as_gpu`.
std::optional<Gpu> gpu_at_hand(std::string_view as_gpu = {});

class MemoryCache final : public Cache {
 public:
  std::optional<std::string> find(Kind kind, std::string_view key) override;
  void store(Kind kind, std::string_view key, std::string value) override;

  std::map<std::pair<Kind, std::string>, std::string> entries;

 private:
  std::mutex mutex_;
};

/// Uniform in [-1, 1), rounded to `type`.
Tensor random_tensor(DType type, int64_t count, unsigned seed);
std::vector<double> doubles(const Tensor& tensor);

/// max|got - exact| / max|exact|; infinite unless both have their NaNs in the same places.
double error(const std::vector<double>& got, const std::vector<double>& exact);
/// What one rounding to `type`, and sums in fp32, leave of that.
double rounding_error(DType type);

plan::View dense_view(plan::BufferId buffer, const Dims& dims);

struct Epilogue {
  plan::BufferId output = -1;
  plan::BufferId bias = -1;
  plan::BufferId residual = -1;
  std::optional<ir::ScalarOp> activation;

  plan::Kernel kernel(const Dims& axes) const;
};

class Workbench {
 public:
  plan::BufferId constant(const Tensor& values);
  plan::BufferId input(const Tensor& values);
  /// It starts as NaNs.
  plan::BufferId output(DType type, const Size& count);
  /// The step writes `output`, and reads the other buffers given.
  plan::Step& add_step(decltype(plan::Step::work) work, const std::vector<plan::BufferId>& reads,
                       plan::BufferId output);
  /// output = op(a, b), element by element.
  plan::Step& add_elementwise(ir::ScalarOp op, plan::BufferId a, plan::BufferId b,
                              plan::BufferId output);

  /// Compiles for these sizes on first use, then binds them, and gives each buffer memory.
  void bind(const Bindings& sizes = {});
  /// Gives a buffer other memory, which holds `values` or NaNs.
  void replace(plan::BufferId buffer, const Tensor& values = {});
  void run();
  std::vector<double> read(plan::BufferId buffer);
  /// What a constant or an input was given.
  std::vector<double> given(plan::BufferId buffer) const { return doubles(values_[buffer]); }
  /// Whether a logged message holds `text`.
  bool logged(std::string_view text) const;

  std::string as_gpu;
  std::shared_ptr<MemoryCache> cache = std::make_shared<MemoryCache>();
  std::vector<plan::Buffer> buffers;
  plan::Segment segment;
  std::vector<std::string> messages;
  std::unique_ptr<Device> device;
  std::unique_ptr<Queue> queue;
  std::unique_ptr<Executable> executable;
  std::unique_ptr<Launch> launch;
  std::vector<void*> addresses;
  Memory workspace;

 private:
  std::vector<Tensor> values_;
  std::vector<Memory> memories_;
  Bindings sizes_;
};

}  // namespace plumb::backend::cuda
