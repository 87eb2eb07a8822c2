#include "backend/cuda/hopper/hopper.h"

#include <algorithm>
#include <limits>
#include <mutex>
#include <numeric>

#include "backend/cuda/hopper/instantiation.h"

namespace plumb::backend::cuda::hopper {
namespace {

constexpr int kRunWidth = 8;

/// Whether its rows are long and dense, but take stores of no more than four bytes.
bool is_unaligned(const codegen::Epilogue::Access& output) {
  if (!output.view || output.view->strides.back() != Size(1)) return false;
  const plan::View& view = *output.view;
  int64_t alignment = std::gcd(view.offset.known_divisor(), int64_t{kRunWidth});
  for (size_t axis = 0; axis + 1 < view.dims.size(); ++axis)
    alignment = std::gcd(alignment, view.strides[axis].known_divisor());
  return view.dims.back().bounds().hi >= 32 && alignment * byte_size(output.dtype) <= 4;
}

std::optional<Product::Operand> as_matrix(const codegen::Epilogue::Access& input) {
  if (!input.view || !(is_half(input.dtype) || input.dtype == DType::F32)) return std::nullopt;
  const plan::View& view = *input.view;
  const Dims strides = row_major_strides(view.dims);
  for (size_t axis = 0; axis < strides.size(); ++axis)
    if (view.dims[axis] != Size(1) && view.strides[axis] != strides[axis]) return std::nullopt;
  if (view.offset.known_divisor() % 8 != 0 || view.dims.back().known_divisor() % 8 != 0)
    return std::nullopt;
  return Product::Operand{view.buffer, view.offset, view.dims.back(), {}};
}

Demands demands_of(const codegen::Epilogue& epilogue, const plan::Kernel& kernel) {
  Demands demands;
  demands.reductions = epilogue.reductions();
  for (const auto& input : epilogue.inputs()) {
    demands.input_registers += static_cast<int>(byte_size(input.dtype)) * kRunWidth / 4;
    demands.traffic_bytes += static_cast<int>(byte_size(input.dtype));
    if (demands.residual) continue;
    demands.residual = as_matrix(input);
    demands.residual_type = input.dtype;
  }
  for (const auto& output : epilogue.outputs())
    demands.traffic_bytes += static_cast<int>(byte_size(output.dtype));
  demands.unaligned = std::ranges::any_of(epilogue.outputs(), is_unaligned);
  demands.instructions =
      demands.traffic_bytes / 2 + 6 * demands.reductions + (demands.unaligned ? 8 : 0);
  for (const plan::Instruction& instruction : kernel.body) {
    const auto* apply = instruction.as<plan::Instruction::Apply>();
    if (apply != nullptr && !instruction.per_row) demands.instructions += ir::info(apply->op).cost;
  }
  return demands;
}

/// What a step's tactics have in common.
struct Family {
  Family(const Problem& problem, Product described)
      : gpu(problem.gpu),
        product(std::move(described)),
        epilogue(problem, *product.epilogue, kRunWidth),
        demands(demands_of(epilogue, *product.epilogue)) {
    if (demands.unaligned) by_element.emplace(problem, *product.epilogue, 1);
  }

  const codegen::Epilogue& epilogue_for(const Layout& layout) const {
    return layout.finisher == Finisher::UnalignedTile ? *by_element : epilogue;
  }

  Gpu gpu;
  Product product;
  codegen::Epilogue epilogue;
  Demands demands;
  std::optional<codegen::Epilogue> by_element;
};

class Tactic final : public KernelTactic {
 public:
  Tactic(std::shared_ptr<const Family> family, const Config& config, const Layout& layout)
      : family_(std::move(family)),
        instance_{family_->gpu,     family_->product, family_->epilogue_for(layout),
                  family_->demands, config,           layout} {}

  std::string name() const override { return instance_.config.name(); }

  std::vector<PackedConstant> packed() const override {
    if (!instance_.product.weights) return {};
    return {pack(instance_)};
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

}  // namespace

KernelTactics tactics(const Problem& problem) {
  if (problem.gpu.architecture != 90) return {};
  std::optional<Product> product = describe(problem);
  if (!product) return {};
  const auto family = std::make_shared<const Family>(problem, std::move(*product));
  KernelTactics result;
  for (const Config& config : configs_for(family->product, family->demands)) {
    if (const auto layout = lay_out(family->product, config, family->demands))
      result.push_back(std::make_unique<Tactic>(family, config, *layout));
  }
  return result;
}

}  // namespace plumb::backend::cuda::hopper
