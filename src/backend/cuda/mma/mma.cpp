#include "backend/cuda/mma/mma.h"

#include <algorithm>
#include <limits>
#include <mutex>

#include "backend/cuda/mma/instantiation.h"

namespace plumb::backend::cuda::mma {
namespace {

bool has_static_sizes(const Product& product) {
  Dims all{product.rows, product.columns, product.channels, product.images};
  for (const Product::Operand* operand : {&product.a, &product.b})
    all.insert(all.end(), {operand->stride, operand->batch_strides[0], operand->batch_strides[1]});
  all.insert(all.end(), product.batches.begin(), product.batches.end());
  all.insert(all.end(), product.input.begin(), product.input.end());
  return static_shape(all).has_value();
}

class Tactic final : public KernelTactic {
 public:
  Tactic(std::shared_ptr<const Family> family, const Config& config, Layout layout, bool is_static)
      : family_(std::move(family)),
        instance_{*family_, config, std::move(layout)},
        is_static_(is_static) {}

  std::string name() const override { return instance_.config.name(family_->product); }

  std::vector<PackedConstant> packed() const override {
    const auto& [family, config, layout] = instance_;
    if (!family.product.weights) return {};
    const int terms = piece_terms(family.product);
    matrix::Panels panels{.columns = config.tile_columns(),
                          .chunk = config.chunk_pieces * terms,
                          .panel_terms = config.step_pieces() * terms,
                          .fold = config.fold,
                          .paired = layout.paired};
    if (config.gather == Gather::Patch)
      panels.taps = patch_taps(family.product, config, layout.patch);
    return {matrix::pack(family.product, panels)};
  }

  std::optional<Launches> bind(const Bindings& sizes) const override {
    const std::optional<Schedule> plan = schedule(instance_, sizes);
    if (!plan) return std::nullopt;
    Launches launches;
    if (plan->tiles() == 0) return launches;
    const Config& config = instance_.config;
    const std::vector<Argument> words = size_words(instance_, *plan, sizes);
    // Most tactics are never bound.
    std::call_once(written_, [&] {
      source_ = std::make_shared<Source>(write_source(instance_, words, is_static_));
    });
    KernelLaunch launch{.source = source_,
                        .grid = {plan->tiles() * plan->splits, 1, 1},
                        .block = {config.threads(), 1, 1},
                        .shared_bytes = instance_.layout.shared_bytes,
                        .arguments = operands(sizes)};
    if (!is_static_) launch.arguments.insert(launch.arguments.end(), words.begin(), words.end());
    instance_.epilogue().bind(sizes, {plan->row_tiles, 0}, launch.arguments);
    launches.kernels.push_back(std::move(launch));
    if (config.split) {
      launches.workspace_bytes =
          plan->tiles() * plan->splits * config.tile_rows() * config.tile_columns() * sizeof(float);
      launches.counter_bytes = plan->tiles() * config.group_warps() * sizeof(uint32_t);
    }
    if (plan->row_tiles > 1) instance_.epilogue().finish(sizes, {plan->row_tiles, 0}, launches);
    return launches;
  }

  double estimate(const Bindings& sizes) const override {
    const std::optional<Schedule> plan = schedule(instance_, sizes);
    return plan ? estimate_microseconds(instance_, *plan, sizes)
                : std::numeric_limits<double>::infinity();
  }

 private:
  /// The members of tiles.cuh's Operands that the kernel uses.
  std::vector<Argument> operands(const Bindings& sizes) const {
    const Product& product = family_->product;
    const auto start = [&](const Product::Operand& operand) {
      return Pointer{Pointer::Space::Buffer, operand.buffer,
                     operand.offset.evaluate(sizes) * product.element_bytes()};
    };
    std::vector<Argument> list{
        start(product.a), product.weights ? Pointer{Pointer::Space::Packed} : start(product.b),
        Pointer{Pointer::Space::NextWeights, 0}, Pointer{Pointer::Space::NextWeights, 1}};
    if (instance_.config.split)
      list.insert(list.end(),
                  {Pointer{Pointer::Space::Workspace}, Pointer{Pointer::Space::Counters}});
    return list;
  }

  std::shared_ptr<const Family> family_;
  Instantiation instance_;
  bool is_static_;
  mutable std::once_flag written_;
  mutable std::shared_ptr<const Source> source_;
};

/// Whether tensor cores multiply the operands, or else fp32 units; nothing if neither can.
std::optional<bool> uses_tensor_cores(const Problem& problem, const Product& product) {
  const int architecture = problem.gpu.architecture;
  const auto* conv = problem.step.as<plan::Conv>();
  const bool tf32 = conv ? conv->tf32 : problem.step.as<plan::MatMul>()->tf32;
  // ldmatrix cannot transpose bytes.
  if (product.element_bytes() == 1 && product.transposed_b) return std::nullopt;
  switch (product.dtype) {
    case DType::F16:
    case DType::I8:
    case DType::U8: return true;
    case DType::BF16: return architecture >= 80;
    case DType::F32: return architecture >= 80 && tf32;
    case DType::F8E4M3FN:
    case DType::F8E5M2: return architecture >= 89 ? std::optional(true) : std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace

KernelTactics tactics(const Problem& problem) {
  std::optional<Product> product = matrix::describe(problem);
  const std::optional<bool> tensor_cores =
      product ? uses_tensor_cores(problem, *product) : std::nullopt;
  if (!product || !tensor_cores) return {};
  const bool is_static = has_static_sizes(*product);
  const auto family = std::make_shared<const Family>(problem, std::move(*product));
  KernelTactics result;
  for (const Config& config : configs_for(*family, *tensor_cores)) {
    if (auto layout = lay_out(*family, config))
      result.push_back(std::make_unique<Tactic>(family, config, std::move(*layout), is_static));
  }
  return result;
}

}  // namespace plumb::backend::cuda::mma
