#include "backend/cuda/attention/split.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "backend/cuda/attention/program.h"
#include "core/integers.h"

namespace plumb::backend::cuda::attention {
namespace {

// As in split.cuh.
constexpr int kMostSplits = 128;
constexpr int kMergeThreads = 128;

constexpr int64_t kFewestKeysOfSplit = 128;

/// The same work at one query, where the heads that share a key head have become its queries. A
/// block then reads the keys once for all of them. The only query sees every key.
plan::Attention with_heads_as_queries(plan::Attention work, int64_t group) {
  const auto fold = [&](plan::View& view) {
    view.dims[1] = work.k.dims[1];
    view.dims[2] = group;
    view.strides[2] = view.strides[1];
    view.strides[1] = view.strides[1] * group;
  };
  fold(work.q);
  fold(work.output);
  if (work.bias) fold(*work.bias);
  work.options.causal = false;
  return work;
}

class SplitTactic final : public KernelTactic {
 public:
  /// With a `cluster` of 1, the blocks leave their parts in the workspace for a second kernel.
  SplitTactic(const Problem& problem, const plan::Attention& folded, const Instantiation& flash,
              int cluster)
      : queries_(problem.step.as<plan::Attention>()->q.dims[2]),
        keys_(folded.k.dims[2]),
        group_(folded.q.dims[2].constant()),
        tiles_(folded.q.dims[0] * folded.q.dims[1] * divide_up(group_, flash.rows)),
        multiprocessors_(problem.gpu.multiprocessors),
        cluster_(cluster),
        flash_(flash),
        sweep_(program(problem, folded, false)),
        merge_(program(problem, folded, true)) {}

  std::string name() const override {
    return cluster_ > 1 ? fmt::format("attention-split-cluster{}", cluster_) : "attention-split";
  }

  int shared_bytes() const {
    const int64_t parts = cluster_ > 1 ? round_up(tile_rows(), cluster_) : 0;
    return flash_.shared_bytes + static_cast<int>(parts * part_bytes());
  }

  std::optional<Launches> bind(const Bindings& sizes) const override {
    const int64_t tiles = tiles_.evaluate(sizes), splits = split_count(sizes);
    const int64_t warps = tiles * tile_rows() * flash_.value_columns / 4;
    if (queries_.evaluate(sizes) != 1 || std::max(keys_.evaluate(sizes), warps) > kMostCounted)
      return std::nullopt;
    if (tiles == 0) return Launches{};
    Launches launches{{sweep_.launch(sizes)}};
    launches.kernels[0].grid = {tiles, splits, 1};
    launches.kernels[0].cluster[1] = cluster_;
    if (cluster_ == 1) {
      launches.kernels.push_back(merge_.launch(sizes));
      launches.kernels[1].grid[0] = warps / (kMergeThreads / 32);
      launches.workspace_bytes = tiles * tile_rows() * splits * part_bytes();
    }
    for (KernelLaunch& launch : launches.kernels) {
      launch.arguments.emplace_back(Pointer{Pointer::Space::Workspace});
      launch.arguments.emplace_back(static_cast<int32_t>(splits));
    }
    return launches;
  }

  double estimate(const Bindings& sizes) const override {
    const int64_t splits = split_count(sizes);
    const int64_t turns = divide_up(tiles_.evaluate(sizes) * splits, multiprocessors_);
    const int64_t keys = std::max(divide_up(keys_.evaluate(sizes), splits), kFewestKeysOfSplit / 2);
    return (cluster_ > 1 ? 2.4 + 0.01 * cluster_ : 3.2) +
           static_cast<double>(turns * keys) / flash_.speed;
  }

 private:
  int64_t tile_rows() const { return std::min<int64_t>(group_, flash_.rows); }
  int64_t part_bytes() const { return (flash_.value_columns + 4) * int64_t{sizeof(float)}; }

  /// It changes only when the keys pass a power of two, so a growing cache seldom changes the grid.
  int64_t split_count(const Bindings& sizes) const {
    if (cluster_ > 1) return cluster_;
    const auto keys =
        static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(keys_.evaluate(sizes))));
    const int64_t to_fill = multiprocessors_ / std::max<int64_t>(tiles_.evaluate(sizes), 1);
    return std::clamp<int64_t>(std::min(keys / kFewestKeysOfSplit, to_fill), 2, kMostSplits);
  }

  Program program(const Problem& problem, const plan::Attention& folded, bool merges) const {
    Instantiation instance = flash_;
    instance.preamble += "\n#include \"attention/split.cuh\"";
    instance.type =
        fmt::format("SplitAttention<T, {}, {}, {}, {}>{}", flash_.type, flash_.value_columns,
                    tile_rows(), cluster_, merges ? "::Merge" : "");
    instance.shared_bytes = merges ? 0 : shared_bytes();
    instance.threads = merges ? kMergeThreads : flash_.threads;
    instance.least_blocks = 1;
    return {problem, folded, instance, {", float* workspace, int splits", ", workspace, splits"}};
  }

  Size queries_, keys_;
  int64_t group_;
  Size tiles_;
  int multiprocessors_;
  int cluster_;
  Instantiation flash_;
  Program sweep_, merge_;
};

}  // namespace

KernelTactics split_tactics(const Problem& problem) {
  const auto& work = *problem.step.as<plan::Attention>();
  const Size group = floor_div(work.q.dims[1], work.k.dims[1]);
  if (work.q.dims[2].bounds().lo > 1 || !group.is_constant() || group == 0 ||
      work.k.dims[2].bounds().hi <= kFewestKeysOfSplit)
    return {};
  const plan::Attention folded = with_heads_as_queries(work, group.constant());
  KernelTactics list;
  for (const int cluster : {1, 4, 8, 16}) {
    // The largest cluster is for caches that it takes in one stage. That leaves shared memory for
    // the weights of the kernels that follow.
    const std::optional<Instantiation> flash = flash_for_few_rows(
        folded, problem.buffers[work.q.buffer].dtype, problem.gpu, cluster == 16 ? 1 : 2);
    if (!flash) return {};
    auto tactic = std::make_unique<SplitTactic>(problem, folded, *flash, cluster);
    if (cluster <= largest_cluster(problem.gpu) &&
        tactic->shared_bytes() <= problem.gpu.shared_bytes)
      list.push_back(std::move(tactic));
  }
  return list;
}

}  // namespace plumb::backend::cuda::attention
