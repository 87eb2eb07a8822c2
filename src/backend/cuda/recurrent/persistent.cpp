#include <fmt/core.h>

#include <algorithm>

#include "backend/cuda/recurrent/layer.h"
#include "backend/cuda/recurrent/recurrent.h"
#include "backend/cuda/recurrent/tiling.h"
#include "core/integers.h"

namespace plumb::backend::cuda::recurrent {
namespace {

constexpr double kCyclesPerMicrosecond = 1750;

std::string body_for(const Tiling& t) {
  constexpr std::array kExchanges = {"WithinBlock", "WithinCluster", "WithinGrid"};
  return fmt::format(
      "using Kernel = Persistent<Tiling<{}, {}, {}, {}, {}, {}>, {}>;\n"
      "  static_assert(sizeof(Kernel::Shared) == {});\n  Kernel::run(layer, workspace);",
      t.units, t.samples, t.row_warps, t.tiles, t.depth_warps, t.warpwise,
      kExchanges[static_cast<size_t>(t.exchange)], t.shared_bytes);
}

class PersistentTactic final : public KernelTactic {
 public:
  PersistentTactic(const Problem& problem, const Tiling& tiling)
      : work_(*problem.step.as<plan::Recurrent>()),
        gpu_(problem.gpu),
        width_(static_cast<int64_t>(byte_size(problem.buffers[work_.weights].dtype))),
        tiling_(tiling),
        source_(layer_source(problem, "recurrent/persistent.cuh", tiling.threads(),
                             "void* workspace", body_for(tiling))) {}

  std::string name() const override {
    constexpr std::array kNames = {"block", "cluster", "grid"};
    return fmt::format("recurrent-{}-{}{}-s{}", tiling_.warpwise ? "warpwise" : "persistent",
                       kNames[static_cast<size_t>(tiling_.exchange)], tiling_.blocks,
                       tiling_.samples);
  }

  std::optional<Launches> bind(const Bindings& sizes) const override {
    const int64_t steps = work_.steps.evaluate(sizes);
    const int64_t count = jobs(sizes);
    if (std::max({steps, count * tiling_.blocks, count * tiling_.samples}) > kMostCounted)
      return std::nullopt;
    if (count == 0) return Launches{};
    KernelLaunch launch{.source = source_,
                        .grid = {count * tiling_.blocks, 1, 1},
                        .block = {tiling_.threads(), 1, 1},
                        .shared_bytes = tiling_.shared_bytes,
                        .arguments = layer_arguments(work_, StatePointers(work_), sizes)};
    launch.arguments.emplace_back(Pointer{Pointer::Space::Workspace});
    if (tiling_.exchange == Exchange::Cluster) launch.cluster[0] = tiling_.blocks;
    if (tiling_.exchange != Exchange::Grid) return Launches{{std::move(launch)}};

    launch.cooperative = true;
    launch.grid[0] = std::min(count, resident_teams()) * tiling_.blocks;
    const int64_t bytes = count * steps * tiling_.samples * tiling_.blocks * tiling_.units * width_;
    KernelLaunch clear{.source = clear_,
                       .grid = {int64_t{4} * gpu_.multiprocessors, 1, 1},
                       .block = {256, 1, 1},
                       .arguments = {Pointer{Pointer::Space::Workspace}, bytes / 16}};
    return Launches{{std::move(clear), std::move(launch)}, static_cast<size_t>(bytes)};
  }

  double estimate(const Bindings& sizes) const override {
    const auto turns = static_cast<double>(divide_up(jobs(sizes), resident_teams()));
    const auto steps = static_cast<double>(work_.steps.evaluate(sizes));
    const auto weight_bytes =
        static_cast<double>(gate_count(work_.cell) * work_.hidden * tiling_.units * width_);
    return 3 + turns * (steps * tiling_.cycles + weight_bytes / 32) / kCyclesPerMicrosecond;
  }

 private:
  int64_t jobs(const Bindings& sizes) const {
    return work_.directions * divide_up(work_.batch.evaluate(sizes), tiling_.samples);
  }

  /// With a multiprocessor for each block. Large clusters leave some over, since each has to lie in
  /// one part of the chip.
  int64_t resident_teams() const {
    const bool large = tiling_.exchange == Exchange::Cluster && tiling_.blocks > 2;
    return std::max(gpu_.multiprocessors * (large ? 15 : 16) / 16 / tiling_.blocks, 1);
  }

  const plan::Recurrent& work_;
  Gpu gpu_;
  int64_t width_;
  Tiling tiling_;
  std::shared_ptr<const Source> source_;
  std::shared_ptr<const Source> clear_ =
      std::make_shared<Source>(Source{"clear_history", "#include \"recurrent/clear.cuh\"\n"});
};

}  // namespace

KernelTactics persistent_tactics(const Problem& problem) {
  const auto& work = *problem.step.as<plan::Recurrent>();
  KernelTactics list;
  for (const Tiling& tiling : tilings(work, problem.buffers[work.weights].dtype, problem.gpu))
    list.push_back(std::make_unique<PersistentTactic>(problem, tiling));
  return list;
}

}  // namespace plumb::backend::cuda::recurrent
