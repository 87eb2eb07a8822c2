// With many rows the arithmetic outweighs the weights, so they are expanded to floats for a dense
// kernel. The steps of an engine share their workspace, so only one layer is ever held so.

#include "backend/cuda/codegen/recipe.h"
#include "backend/cuda/hopper/hopper.h"
#include "backend/cuda/mma/mma.h"
#include "backend/cuda/weight_only/kernels.h"

namespace plumb::backend::cuda::weight_only {
namespace {

constexpr int kExpandingWarps = 8;  // As in expand.cuh.
constexpr int64_t kWorkspaceAlignment = 256;

/// The step as a product with one more buffer, which stands for the workspace's start.
struct ExpandedProduct {
  ExpandedProduct(const Problem& problem, const Format& format)
      : gpu(problem.gpu),
        format(format),
        step(problem.step),
        buffers(problem.buffers),
        weights(static_cast<plan::BufferId>(buffers.size())),
        source(std::make_shared<Source>(
            Source{"expand_weights", format.text() + "#include \"weight_only/expand.cuh\"\n"})) {
    buffers.push_back(
        {plan::Buffer::Role::Temporary, format.activations, format.terms * format.columns});
    auto& product = std::get<plan::MatMul>(step.work);
    product.b = {weights, 0, product.b.dims, {1, format.terms}};
    product.scales.reset();
    step.reads.push_back(weights);
  }

  int64_t bytes() const { return round_up(buffers.back().bytes().constant(), kWorkspaceAlignment); }

  Gpu gpu;
  Format format;
  plan::Step step;
  std::vector<plan::Buffer> buffers;
  plan::BufferId weights;
  std::shared_ptr<const Source> source;
};

class ExpandingTactic final : public KernelTactic {
 public:
  ExpandingTactic(std::shared_ptr<const ExpandedProduct> shared,
                  std::unique_ptr<KernelTactic> dense)
      : shared_(std::move(shared)), dense_(std::move(dense)) {}

  std::string name() const override { return "expand+" + dense_->name(); }
  std::vector<PackedConstant> packed() const override { return shared_->format.packed(); }

  std::optional<Launches> bind(const Bindings& sizes) const override {
    std::optional<Launches> launches = dense_->bind(sizes);
    if (!launches || launches->kernels.empty()) return launches;
    for (KernelLaunch& launch : launches->kernels) {
      for (Argument& argument : launch.arguments) {
        if (auto* pointer = std::get_if<Pointer>(&argument)) redirect(*pointer);
        if (auto* map = std::get_if<TensorMap>(&argument)) redirect(map->base);
      }
    }
    const Format& format = shared_->format;
    KernelLaunch expand{.source = shared_->source,
                        .grid = {divide_up(format.tiles() * format.units(), kExpandingWarps), 1, 1},
                        .block = {32 * kExpandingWarps, 1, 1}};
    format.bind(expand.arguments);
    expand.arguments.emplace_back(Pointer{Pointer::Space::Workspace});
    launches->kernels.insert(launches->kernels.begin(), std::move(expand));
    launches->workspace_bytes += shared_->bytes();
    return launches;
  }

  double estimate(const Bindings& sizes) const override {
    const double bytes = shared_->format.bytes() + static_cast<double>(shared_->bytes());
    return 2 + bytes / codegen::bytes_per_microsecond(shared_->gpu) + dense_->estimate(sizes);
  }

 private:
  void redirect(Pointer& pointer) const {
    if (pointer.space == Pointer::Space::Workspace) pointer.byte_offset += shared_->bytes();
    if (pointer.space == Pointer::Space::Buffer && pointer.index == shared_->weights)
      pointer = {Pointer::Space::Workspace, 0, pointer.byte_offset};
  }

  std::shared_ptr<const ExpandedProduct> shared_;  ///< It outlives `dense_`, which refers to it.
  std::unique_ptr<KernelTactic> dense_;
};

}  // namespace

KernelTactics expanding_tactics(const Problem& problem, const Format& format) {
  const auto shared = std::make_shared<const ExpandedProduct>(problem, format);
  const Problem dense{shared->step, shared->buffers, shared->gpu, problem.overflow_limit};
  KernelTactics all = hopper::tactics(dense);
  if (all.empty()) all = mma::tactics(dense);
  for (std::unique_ptr<KernelTactic>& tactic : all)
    tactic = std::make_unique<ExpandingTactic>(shared, std::move(tactic));
  return all;
}

}  // namespace plumb::backend::cuda::weight_only
