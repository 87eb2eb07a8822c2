// How direct.cuh shares out a product.

#include <cmath>
#include <mutex>

#include "backend/cuda/codegen/epilogue.h"
#include "backend/cuda/codegen/recipe.h"
#include "backend/cuda/matrix/constants.h"
#include "backend/cuda/weight_only/kernels.h"

namespace plumb::backend::cuda::weight_only {
namespace {

/// Its members are direct.cuh's constants.
struct Blocking {
  int row_tiles;
  int tiles_across;
  int parts;
  int ahead;

  int rows() const { return 8 * row_tiles; }
  int warps() const { return tiles_across * parts; }
  int shared_bytes() const { return warps() * rows() * kTileColumns * int{sizeof(float)}; }
};

/// More parts make up for few columns. With more rows, the warps of several tiles share them in L1.
constexpr Blocking kBlockings[] = {{1, 1, 4, 8}, {1, 1, 8, 2},  {1, 1, 8, 8}, {1, 1, 16, 4},
                                   {1, 2, 4, 4}, {2, 1, 16, 2}, {2, 2, 4, 4}, {4, 1, 8, 2},
                                   {4, 2, 4, 2}, {4, 4, 2, 2}};

/// What a step's tactics have in common.
struct DirectProduct {
  DirectProduct(const Problem& problem, const Format& format)
      : gpu(problem.gpu), format(format), epilogue(problem, format.product->epilogue, 1) {}

  Gpu gpu;
  Format format;
  codegen::Epilogue epilogue;
};

class DirectTactic final : public KernelTactic {
 public:
  DirectTactic(std::shared_ptr<const DirectProduct> shared, const Blocking& blocking)
      : shared_(std::move(shared)), blocking_(blocking) {}

  std::string name() const override {
    return fmt::format("packed-{}x{}-p{}a{}", blocking_.rows(),
                       blocking_.tiles_across * kTileColumns, blocking_.parts, blocking_.ahead);
  }

  std::vector<PackedConstant> packed() const override { return shared_->format.packed(); }

  std::optional<Launches> bind(const Bindings& sizes) const override {
    const auto& [gpu, format, epilogue] = *shared_;
    const int64_t rows = format.product->a.dims[0].evaluate(sizes);
    if (epilogue.needs_wide(sizes)) return std::nullopt;
    if (rows == 0) return Launches{};
    std::call_once(written_, [&] { source_ = std::make_shared<Source>(write_source()); });
    KernelLaunch launch{.source = source_,
                        .grid = {count_blocks(rows), 1, 1},
                        .block = {32 * blocking_.warps(), 1, 1},
                        .shared_bytes = blocking_.shared_bytes()};
    format.bind(launch.arguments);
    format.bind_rows(sizes, launch.arguments);
    epilogue.bind(sizes, launch.arguments);
    return Launches{{std::move(launch)}};
  }

  /// The time of the memory, of the instructions and of one warp's waits, which partly overlap.
  double estimate(const Bindings& sizes) const override {
    constexpr double kWarpInstructionsPerClock = 2;  // Of a multiprocessor.
    constexpr double kResidentWarps = 24;
    constexpr double kLatency = 0.7;
    const auto& [gpu, format, epilogue] = *shared_;
    const auto blocks =
        static_cast<double>(count_blocks(format.product->a.dims[0].evaluate(sizes)));
    const double warps = std::ceil(blocks / gpu.multiprocessors) * blocking_.warps();
    const auto units = static_cast<double>(divide_up(format.units(), blocking_.parts));
    const double for_rows = (is_half(format.activations) ? 16 : 70) * blocking_.row_tiles;
    const double instructions = 40 + units * (45 + for_rows + for_rows / blocking_.tiles_across);
    return 1 +
           std::hypot(format.bytes() / codegen::bytes_per_microsecond(gpu),
                      warps * instructions / kWarpInstructionsPerClock / gpu.clocks_per_microsecond,
                      std::ceil(warps / kResidentWarps) * units / blocking_.ahead * kLatency);
  }

 private:
  int64_t count_blocks(int64_t rows) const {
    return divide_up(rows, blocking_.rows()) *
           divide_up(shared_->format.tiles(), blocking_.tiles_across);
  }

  Source write_source() const {
    const auto& [gpu, format, epilogue] = *shared_;
    matrix::Constants constants;
    constants.add("RowTiles", blocking_.row_tiles);
    constants.add("TilesAcross", blocking_.tiles_across);
    constants.add("Parts", blocking_.parts);
    // Rows of fp32 take twice the registers.
    constants.add("Ahead", is_half(format.activations) ? blocking_.ahead : blocking_.ahead / 2);
    return {
        "packed_product",
        fmt::format("{}{}{}#include \"weight_only/direct.cuh\"\n"
                    "extern \"C\" __global__ void __launch_bounds__({}) packed_product(\n"
                    "    WEIGHT_PARAMETERS, const Activation* a, i64 row_stride,\n"
                    "    idx rows EPILOGUE_PARAMETERS) {{\n"
                    "  grid_release();\n"
                    "  multiply_packed(Epilogue{{EPILOGUE_ARGUMENTS}}, {{WEIGHT_ARGUMENTS}}, a,\n"
                    "                  row_stride, rows);\n"
                    "}}\n",
                    epilogue.text(), format.text(), constants.text(), 32 * blocking_.warps())};
  }

  std::shared_ptr<const DirectProduct> shared_;
  Blocking blocking_;
  mutable std::once_flag written_;
  mutable std::shared_ptr<const Source> source_;
};

}  // namespace

KernelTactics direct_tactics(const Problem& problem, const Format& format) {
  // Fp32 is multiplied as bf16, which the tensor cores take from sm_80 on.
  if (format.activations != DType::F16 && problem.gpu.architecture < 80) return {};
  const auto shared = std::make_shared<const DirectProduct>(problem, format);
  KernelTactics all;
  for (const Blocking& blocking : kBlockings)
    all.push_back(std::make_unique<DirectTactic>(shared, blocking));
  return all;
}

}  // namespace plumb::backend::cuda::weight_only
