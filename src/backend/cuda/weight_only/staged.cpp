// How staged.cuh shares out a product.

#include <algorithm>
#include <cmath>
#include <mutex>

#include "backend/cuda/codegen/epilogue.h"
#include "backend/cuda/codegen/recipe.h"
#include "backend/cuda/matrix/constants.h"
#include "backend/cuda/weight_only/kernels.h"

namespace plumb::backend::cuda::weight_only {
namespace {

constexpr int kStagingThreads = 256;  // As in stage_rows.cuh.
constexpr int kBarrierBytes = 16;     // Of a stage.
constexpr int kSplits[] = {1, 2, 3, 4, 6, 8};

struct StagedTile {
  int rows;
  int groups;  ///< Warpgroups, each of which has four tiles of the weights.
};
constexpr StagedTile kStagedTiles[] = {{16, 1}, {32, 1},  {32, 2}, {64, 1},
                                       {64, 2}, {128, 1}, {128, 2}};

/// The instruction names every accumulator, so no template can write it.
std::string register_wgmma(int rows, DType type) {
  const int count = rows / 2;
  const auto operand = [](auto i) { return fmt::format("%{}", i); };
  return fmt::format(
      "DEVICE void wgmma(float (&d)[{0}], const u32 (&a)[4], u64 b) {{\n"
      "  asm volatile(\"wgmma.mma_async.sync.aligned.m64n{1}k16.f32.{2}.{2}\"\n"
      "    \" {{{3}}}, {{{4}}}, %{5}, 1, 1, 1, 0;\"\n"
      "    : {6}\n"
      "    : \"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3]), \"l\"(b));\n"
      "}}\n",
      count, rows, type == DType::F16 ? "f16" : "bf16", matrix::listed(count, operand),
      matrix::listed(4, [&](auto i) { return operand(count + i); }), count + 4,
      matrix::listed(count, [](auto i) { return fmt::format("\"+f\"(d[{}])", i); }));
}

/// What a step's tactics have in common.
struct StagedProduct {
  StagedProduct(const Problem& problem, const Format& format)
      : gpu(problem.gpu),
        format(format),
        epilogue(problem, format.product->epilogue, 4),
        staging(std::make_shared<Source>(
            Source{"stage_rows", format.text() + "#include \"weight_only/stage_rows.cuh\"\n"})) {}

  Gpu gpu;
  Format format;
  codegen::Epilogue epilogue;
  std::shared_ptr<const Source> staging;
};

class StagedTactic final : public KernelTactic {
 public:
  /// `split` blocks share each sum.
  StagedTactic(std::shared_ptr<const StagedProduct> shared, const StagedTile& tile, int split)
      : shared_(std::move(shared)), format_(shared_->format), tile_(tile), split_(split) {}

  int64_t stages() const { return divide_up(format_.units(), stage_units()); }

  std::string name() const override {
    return fmt::format("packed-wgmma-{}x{}{}", tile_.rows, warps() * kTileColumns,
                       split_ > 1 ? fmt::format("-split{}", split_) : "");
  }

  std::vector<PackedConstant> packed() const override { return format_.packed(); }

  std::optional<Launches> bind(const Bindings& sizes) const override {
    const int64_t rows = format_.product->a.dims[0].evaluate(sizes);
    if (shared_->epilogue.needs_wide(sizes)) return std::nullopt;
    if (rows == 0) return Launches{};
    std::call_once(written_, [&] { source_ = std::make_shared<Source>(write_source()); });
    const int64_t staged_bytes = row_tiles(rows) * stages() * rows_bytes();
    KernelLaunch launch{.source = source_,
                        .grid = {count_blocks(rows), 1, 1},
                        .block = {threads(), 1, 1},
                        .shared_bytes = depth() * (stage_bytes() + kBarrierBytes)};
    format_.bind(launch.arguments);
    launch.arguments.insert(
        launch.arguments.end(),
        {Pointer{Pointer::Space::Workspace}, static_cast<int32_t>(rows), int32_t{split_},
         Pointer{Pointer::Space::Workspace, 0, staged_bytes}, Pointer{Pointer::Space::Counters}});
    shared_->epilogue.bind(sizes, launch.arguments);
    const int64_t counters = split_ > 1 ? row_tiles(rows) * format_.tiles() : 0;
    return Launches{{staging_launch(rows, sizes), std::move(launch)},
                    static_cast<size_t>(staged_bytes + partial_bytes(rows)),
                    counters * sizeof(uint32_t)};
  }

  /// The time of the memory, of the tensor cores and of L2, which overlap, and then of the parts.
  double estimate(const Bindings& sizes) const override {
    constexpr double kLaunches = 4;
    constexpr double kCacheSpeedUp = 1.6;                            // Over the memory.
    constexpr double kDequantizingClocks = 40, kClocksPerRow = 0.4;  // Of one wgmma, as measured.
    const Gpu& gpu = shared_->gpu;
    const int64_t rows = format_.product->a.dims[0].evaluate(sizes);
    const auto blocks = static_cast<double>(count_blocks(rows));
    const auto steps = static_cast<double>(divide_up(stages(), split_));
    const double groups = std::ceil(blocks / gpu.multiprocessors) * tile_.groups;
    // Dequantising and multiplying hardly overlap, and a warpgroup by itself is idle half the time.
    const double clocks = std::max(groups, 2.0) * steps * stage_units() * 2 * format_.slices() *
                          (kDequantizingClocks + kClocksPerRow * tile_.rows);
    const double memory = codegen::bytes_per_microsecond(gpu), cache = kCacheSpeedUp * memory;
    return kLaunches + 3 * static_cast<double>(partial_bytes(rows)) / cache +
           std::max({format_.bytes() / memory, clocks / gpu.clocks_per_microsecond,
                     (format_.bytes() + blocks * steps * rows_bytes()) / cache});
  }

 private:
  int warps() const { return 4 * tile_.groups; }
  int threads() const { return 32 * warps(); }
  int stage_units() const {
    return (tile_.rows == 128 && tile_.groups == 1 ? 4 : 8) / format_.slices();
  }
  int rows_bytes() const { return stage_units() * format_.slices() * 32 * tile_.rows; }
  int stage_bytes() const {
    const int codes = format_.slices() * 16 * kTileColumns * format_.bits / 8;
    const int scales = 2 * kTileColumns * (format_.product->scales->zero_point ? 2 : 1);
    return rows_bytes() + warps() * stage_units() * (codes + scales);
  }
  /// Blocks of one warpgroup leave room for another, or with few rows for two.
  int depth() const {
    const int blocks = tile_.groups > 1 ? 1 : tile_.rows > 32 ? 2 : 3;
    const int room = shared_->gpu.shared_bytes / blocks - 1024;
    return std::clamp(room / (stage_bytes() + kBarrierBytes), 3, 8);
  }
  int64_t row_tiles(int64_t rows) const { return divide_up(rows, tile_.rows); }
  int64_t count_blocks(int64_t rows) const {
    return row_tiles(rows) * divide_up(format_.tiles(), warps()) * split_;
  }
  int64_t partial_bytes(int64_t rows) const {
    const int64_t sums = row_tiles(rows) * tile_.rows * format_.tiles() * kTileColumns;
    return split_ > 1 ? split_ * sums * int64_t{sizeof(float)} : 0;
  }

  KernelLaunch staging_launch(int64_t rows, const Bindings& sizes) const {
    const int64_t units = stages() * stage_units();
    KernelLaunch launch{
        .source = shared_->staging,
        .grid = {divide_up(row_tiles(rows) * tile_.rows * units, kStagingThreads), 1, 1},
        .block = {kStagingThreads, 1, 1}};
    format_.bind_rows(sizes, launch.arguments);
    launch.arguments.insert(
        launch.arguments.end(),
        {int32_t{tile_.rows}, static_cast<int32_t>(units), Pointer{Pointer::Space::Workspace}});
    return launch;
  }

  Source write_source() const {
    matrix::Constants constants;
    constants.add("Rows", tile_.rows);
    constants.add("Groups", tile_.groups);
    constants.add("StageUnits", stage_units());
    constants.add("Depth", depth());
    return {"staged_product",
            fmt::format(
                "{}{}{}{}#include \"weight_only/staged.cuh\"\n"
                "extern \"C\" __global__ void __launch_bounds__({}) staged_product(\n"
                "    WEIGHT_PARAMETERS, const u8* staged, idx rows, u32 parts, float4* partials,\n"
                "    u32* counters EPILOGUE_PARAMETERS) {{\n"
                "  grid_release();\n"
                "  multiply_staged(Epilogue{{EPILOGUE_ARGUMENTS}}, {{WEIGHT_ARGUMENTS}}, staged,\n"
                "                  rows, parts, partials, counters);\n"
                "}}\n",
                shared_->epilogue.text(), format_.text(), constants.text(),
                register_wgmma(tile_.rows, format_.activations), threads())};
  }

  std::shared_ptr<const StagedProduct> shared_;
  const Format& format_;
  StagedTile tile_;
  int split_;
  mutable std::once_flag written_;
  mutable std::shared_ptr<const Source> source_;
};

}  // namespace

KernelTactics staged_tactics(const Problem& problem, const Format& format) {
  if (problem.gpu.architecture != 90 || !is_half(format.activations)) return {};
  const auto shared = std::make_shared<const StagedProduct>(problem, format);
  KernelTactics all;
  for (const StagedTile& tile : kStagedTiles) {
    for (const int split : kSplits) {
      auto tactic = std::make_unique<StagedTactic>(shared, tile, split);
      if (split <= tactic->stages()) all.push_back(std::move(tactic));
    }
  }
  return all;
}

}  // namespace plumb::backend::cuda::weight_only
