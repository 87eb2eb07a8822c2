#include "backend/cuda/hopper/hopper.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <mutex>

#include "backend/cuda/hopper/instantiation.h"
#include "plan/fusion/prologue.h"
#include "plan/step_facts.h"

namespace plumb::backend::cuda::hopper {
namespace {

using matrix::Family;

/// The limits of cuTensorMapEncodeIm2col, and of the offsets that a copy can be given.
bool copy_engine_takes(const ir::Window& window) {
  const int64_t limit = window.kernel.size() == 2 ? 128 : 16;
  const Shape lower = lower_corner(window);
  const Shape upper = upper_corner(window);
  for (size_t axis = 0; axis < lower.size(); ++axis) {
    const auto [least, most] = std::minmax(lower[axis], upper[axis]);
    const int64_t reach = (window.kernel[axis] - 1) * window.dilations[axis];
    if (least < -limit || most >= limit || reach >= 2 * limit || window.strides[axis] > 8)
      return false;
  }
  return true;
}

/// The tensor cores would cut the low bits off, which biases a sum. A tensor map rounds what it
/// loads, but packed weights are copied as bytes.
PackedConstant rounded_to_tf32(PackedConstant weights) {
  weights.form += "-tf32";
  weights.pack = [pack = std::move(weights.pack)](const Tensor& values) {
    Tensor packed = pack(values);
    for (float& x : packed.values<float>())
      x = std::isnan(x) ? NAN
                        : std::bit_cast<float>((std::bit_cast<uint32_t>(x) + 0x1000) & ~0x1fffU);
    return packed;
  };
  return weights;
}

class Tactic final : public KernelTactic {
 public:
  Tactic(std::shared_ptr<const Family> family, const Config& config, const Layout& layout)
      : family_(std::move(family)),
        instance_{family_->gpu,
                  family_->product,
                  layout.paired ? *family_->in_pairs
                                : family_->epilogue_for(layout.finisher == Finisher::UnalignedTile),
                  family_->demands,
                  config,
                  layout,
                  family_->prologue ? &*family_->prologue : nullptr} {}

  std::string name() const override { return instance_.config.name(); }

  bool applies_prologue() const override { return instance_.product.prologue != nullptr; }

  std::vector<PackedConstant> packed() const override {
    const auto& [gpu, product, epilogue, demands, config, layout, prologue] = instance_;
    if (!product.weights) return {};
    matrix::Panels panels{config.columns, config.chunk, layout.panel_terms,
                          config.fold,    {},           layout.paired};
    if (config.gather == Gather::Patch) panels.taps = patch_taps(product, config, layout);
    PackedConstant weights = matrix::pack(product, panels);
    return {product.tf32 ? rounded_to_tf32(std::move(weights)) : std::move(weights)};
  }

  std::optional<Launches> bind(const Bindings& sizes) const override {
    const std::optional<Schedule> plan = schedule(instance_, sizes);
    if (!plan) return std::nullopt;
    Launches launches;
    if (plan->clusters == 0) return launches;
    // Most tactics are never bound.
    std::call_once(written_, [&] { source_ = std::make_shared<Source>(write_source(instance_)); });
    launches.kernels.push_back(prepare_launch(instance_, *plan, sizes));
    launches.kernels.back().source = source_;
    if (plan->row_tiles > 1) instance_.epilogue.finish(sizes, {plan->row_tiles, 0}, launches);
    return launches;
  }

  double estimate(const Bindings& sizes) const override {
    const std::optional<Schedule> plan = schedule(instance_, sizes);
    return plan ? estimate_microseconds(instance_, *plan, sizes)
                : std::numeric_limits<double>::infinity();
  }

  std::vector<double> cost_inputs(const Bindings& sizes) const override {
    return list_cost_inputs(instance_, schedule(instance_, sizes).value(), sizes);
  }

 private:
  std::shared_ptr<const Family> family_;
  Instantiation instance_;
  mutable std::once_flag written_;
  mutable std::shared_ptr<const Source> source_;
};

void add_tactics(const Problem& problem, Product product, KernelTactics& to) {
  const auto family = std::make_shared<const Family>(problem, std::move(product));
  for (const Config& config :
       configs_for(family->product, family->demands, family->prologue.has_value())) {
    if (const auto layout = lay_out(family->product, config, family->demands))
      to.push_back(std::make_unique<Tactic>(family, config, *layout));
  }
}

}  // namespace

KernelTactics tactics(const Problem& problem) {
  if (problem.gpu.architecture != 90) return {};
  const std::optional<Product> product = matrix::describe(problem);
  if (!product || !has_instruction_for(*product) || !copy_engine_takes(product->window)) return {};
  KernelTactics result;
  const plan::Prologue* prologue = plan::prologue_of(problem.step);
  if (prologue) add_tactics(problem, matrix::with_prologue(*product, *prologue), result);
  // The copy engine does a prologue that only copies, for nothing.
  if (!prologue || !plan::only_copies(*prologue)) add_tactics(problem, *product, result);
  return result;
}

}  // namespace plumb::backend::cuda::hopper
