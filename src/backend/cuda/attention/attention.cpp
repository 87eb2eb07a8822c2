#include "backend/cuda/attention/attention.h"

#include <fmt/core.h>

#include <algorithm>

#include "backend/cuda/attention/packed_bias.h"
#include "backend/cuda/attention/program.h"
#include "backend/cuda/attention/split.h"
#include "core/integers.h"

namespace plumb::backend::cuda::attention {
namespace {

/// Boxes of `rows` rows by `columns`. Nothing for a view that is empty or broadcast.
std::optional<TensorMap> tensor_map(const plan::View& view, DType type, int rows, int columns,
                                    const Bindings& sizes) {
  const auto width = static_cast<int64_t>(byte_size(type));
  TensorMap map{.base = {Pointer::Space::Buffer, view.buffer, view.offset.evaluate(sizes) * width},
                .dtype = type,
                .box = {columns, rows, 1, 1},
                .swizzle_bytes = 2 * columns};
  for (int axis = 3; axis >= 0; --axis) {
    const int64_t extent = view.dims[axis].evaluate(sizes);
    const int64_t stride = extent == 1 ? 16 : view.strides[axis].evaluate(sizes) * width;
    if (extent <= 0 || stride <= 0) return std::nullopt;
    map.dims.push_back(extent);
    if (axis < 3) map.byte_strides.push_back(stride);
  }
  return map;
}

class AttentionTactic final : public KernelTactic {
 public:
  AttentionTactic(const plan::Attention& work, DType type, const Problem& problem,
                  Instantiation instance)
      : work_(work),
        type_(type),
        gpu_(problem.gpu),
        instance_(std::move(instance)),
        program_(problem, work, instance_, extra()) {}

  std::string name() const override { return instance_.name; }

  std::vector<PackedConstant> packed() const override {
    if (!instance_.packs_bias) return {};
    return {pack_bias(work_.bias.value())};
  }

  std::optional<Launches> bind(const Bindings& sizes) const override {
    const Shape output = evaluate(work_.output.dims, sizes);
    if (element_count(output) == 0) return Launches{};
    KernelLaunch launch = program_.launch(sizes);
    launch.grid = {tiles(output), divide_up(output[3], instance_.value_columns), 1};
    if (std::max({output[2], keys(sizes), launch.grid[0]}) > kMostCounted || launch.grid[1] > 65535)
      return std::nullopt;
    if (instance_.mapped_keys > 0) {
      if (!add_maps(launch, sizes)) return std::nullopt;
      instance_.persistent ? deal_in_rounds(launch, sizes) : deal_in_runs(launch, sizes);
    }
    return Launches{{std::move(launch)}};
  }

  double estimate(const Bindings& sizes) const override {
    const int64_t count = tiles(evaluate(work_.output.dims, sizes));
    const int64_t turns = divide_up(count, gpu_.multiprocessors);
    // Large blocks that leave most multiprocessors idle must not crowd out the small ones.
    const bool is_sparse = 2 * count < gpu_.multiprocessors;
    const double start = !instance_.persistent ? 2 : is_sparse ? 6 : 2.5;
    return start + static_cast<double>(turns * keys(sizes)) / instance_.speed;
  }

 private:
  int64_t keys(const Bindings& sizes) const { return work_.k.dims[2].evaluate(sizes); }
  int64_t tiles(const Shape& output) const {
    return output[0] * output[1] * divide_up(output[2], instance_.rows);
  }

  bool add_maps(KernelLaunch& launch, const Bindings& sizes) const {
    for (const plan::View* view : {&work_.q, &work_.k, &work_.v}) {
      const int rows = view == &work_.q ? instance_.rows : instance_.mapped_keys;
      std::optional<TensorMap> map = tensor_map(*view, type_, rows, instance_.panel, sizes);
      if (!map) return false;
      launch.arguments.emplace_back(std::move(*map));
    }
    return true;
  }

  /// For WarpgroupAttention: each block takes a run of neighbouring tiles.
  void deal_in_runs(KernelLaunch& launch, const Bindings& sizes) const {
    // Tiles of unequal length are better handed out one by one.
    const bool uneven = work_.options.causal && keys(sizes) > instance_.mapped_keys;
    const int64_t count = launch.grid[0];
    const int64_t resident = int64_t{gpu_.multiprocessors} * instance_.least_blocks;
    const int64_t run = uneven ? 1 : divide_up(count, resident);
    launch.grid[0] = divide_up(count, run);
    for (const int64_t value : {count, run})
      launch.arguments.emplace_back(static_cast<int32_t>(value));
  }

  /// For PipelinedAttention. Causal tiles are dealt longest first within a section of heads whose
  /// keys and values stay in L2.
  void deal_in_rounds(KernelLaunch& launch, const Bindings& sizes) const {
    const int64_t count = launch.grid[0];
    const int64_t head_bytes =
        2 * keys(sizes) * (work_.k.dims[3] + work_.v.dims[3]).evaluate(sizes);
    const int64_t heads = (work_.q.dims[0] * work_.q.dims[1]).evaluate(sizes);
    const int64_t section =
        std::clamp<int64_t>(gpu_.cache_bytes / 3 / std::max<int64_t>(head_bytes, 1), 1, heads);
    launch.grid[0] = std::min<int64_t>(count, gpu_.multiprocessors);
    for (const int64_t value : {count, section})
      launch.arguments.emplace_back(static_cast<int32_t>(value));
  }

  Program::Extra extra() const {
    if (instance_.mapped_keys == 0) return {};
    std::string parameters;
    for (const char* map : {"q_map", "k_map", "v_map"})
      parameters += fmt::format(", const __grid_constant__ hopper::TensorMap {}", map);
    return {parameters + ", int tiles, int share", ", q_map, k_map, v_map, tiles, share"};
  }

  const plan::Attention& work_;
  DType type_;
  Gpu gpu_;
  Instantiation instance_;
  Program program_;
};

}  // namespace

KernelTactics tactics(const Problem& problem) {
  const auto* work = problem.step.as<plan::Attention>();
  if (work == nullptr) return {};
  const DType type = problem.buffers[work->q.buffer].dtype;
  if (!is_half(type) && type != DType::F32) return {};
  KernelTactics list;
  for (Instantiation& instance :
       instantiations(*work, type, problem.gpu, can_pack_bias(*work, problem.buffers)))
    list.push_back(std::make_unique<AttentionTactic>(*work, type, problem, std::move(instance)));
  std::ranges::move(split_tactics(problem), std::back_inserter(list));
  return list;
}

}  // namespace plumb::backend::cuda::attention
