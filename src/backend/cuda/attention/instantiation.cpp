#include "backend/cuda/attention/instantiation.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "backend/architectures.h"
#include "backend/cuda/attention/products.h"
#include "core/integers.h"

namespace plumb::backend::cuda::attention {
namespace {

constexpr int64_t kLargestHead = 256;
constexpr int kRegisterFile = 65536;
constexpr int kMostRegisters = 255;
/// What the driver keeps of each block's shared memory.
constexpr int kReservedSharedBytes = 1024;

/// At least one unit, since no array of a kernel may be empty.
int padded(int64_t value, int unit) {
  return static_cast<int>(round_up(std::max<int64_t>(value, 1), unit));
}

/// Whether every row starts at a multiple of `unit` elements, and is a multiple of it long.
bool has_aligned_rows(const plan::View& view, int64_t unit) {
  bool aligned =
      view.offset.known_divisor() % unit == 0 && view.dims[3].known_divisor() % unit == 0;
  for (int axis = 0; axis < 3; ++axis)
    aligned &= view.dims[axis] == 1 || view.strides[axis].known_divisor() % unit == 0;
  return aligned;
}

bool all_have_aligned_rows(const plan::Attention& work, int64_t unit) {
  return std::ranges::all_of(std::array{&work.q, &work.k, &work.v, &work.output},
                             [&](const plan::View* view) { return has_aligned_rows(*view, unit); });
}

/// What the tensor-core kernels are specialised for, whatever their tiles.
struct Traits {
  Traits(const plan::Attention& work, bool packs_bias)
      : depth(padded(work.q.dims[3].constant(), 16)),
        value_depth(padded(work.v.dims[3].constant(), 16)),
        aligned(all_have_aligned_rows(work, 8)) {
    if (!work.bias) return;
    bias_rows = work.bias->strides[2] != 0 && work.bias->dims[2] != 1 ? 2 : 1;
    if (packs_bias) {
      bias_width = 4;
    } else if (work.bias->strides[3] == 1 && has_aligned_rows(*work.bias, 2)) {
      bias_width = 2;
    }
  }

  std::string template_arguments() const {
    constexpr std::array kBiases = {"None", "ByKey", "ByQueryAndKey"};
    return fmt::format("T, {}, {}, Bias::{}, {}", depth, value_depth, kBiases[bias_rows],
                       bias_width);
  }

  /// Of a lane, for the scores and the bias of 16 queries.
  int score_registers(int keys) const { return keys / 2 + bias_rows * keys / 4; }

  int depth;
  int value_depth;
  bool aligned;
  int bias_rows = 0;
  int bias_width = 1;
};

/// 0 if it does not fit.
int resident_blocks(const Gpu& gpu, int threads, int registers, int shared_bytes) {
  if (registers > kMostRegisters) return 0;
  return std::min(
      {kRegisterFile / (threads * padded(registers, 8)),
       nearest_architecture(gpu.architecture).threads / threads,
       (gpu.shared_bytes + kReservedSharedBytes) / (shared_bytes + kReservedSharedBytes)});
}

Instantiation plain(const plan::Attention& work, int rows_per_thread) {
  const int column_groups = work.v.dims[3].bounds().hi <= 64 ? 1 : 2;
  return {.name = fmt::format("attention-fp32-{}", 16 * rows_per_thread),
          .preamble = "#include \"attention/plain.cuh\"",
          .type = fmt::format("PlainAttention<T, {}, {}>", rows_per_thread, column_groups),
          .threads = 256,
          .rows = 16 * rows_per_thread,
          .value_columns = 64 * column_groups,
          .speed = 30.0 / (1 + rows_per_thread)};
}

void add_fma_instantiations(const plan::Attention& work, const Gpu& gpu,
                            std::vector<Instantiation>& list) {
  const auto depth = static_cast<int>(work.q.dims[3].constant());
  const int value_depth = padded(work.v.dims[3].constant(), 32);
  for (const int rows_per_thread : {2, 4, 8}) {
    const int rows = 16 * rows_per_thread;
    const int shared_bytes = 4 * ((rows + 64) * (depth / 4 | 1) * 4 + 64 * value_depth + rows * 72);
    const int registers = 56 + rows_per_thread * (16 + value_depth / 8);
    list.push_back(
        {.name = fmt::format("attention-fp32-fma-{}", rows),
         .preamble = "#include \"attention/fma.cuh\"",
         .type = fmt::format("FmaAttention<{}, {}, {}>", depth, value_depth, rows_per_thread),
         .threads = 128,
         .least_blocks = resident_blocks(gpu, 128, registers, shared_bytes),
         .rows = rows,
         .value_columns = value_depth,
         .shared_bytes = shared_bytes,
         .speed = 1.8e5 / ((rows + 16.0) * (depth + value_depth))});
  }
}

/// As FlashAttention's parameters.
struct Tiling {
  int row_warps, tiles, key_warps, keys, stages;
};

// The first two spread the keys of a few queries over a block.
constexpr std::array<Tiling, 6> kTilings = {{{1, 1, 4, 32, 2},
                                             {2, 1, 2, 64, 2},
                                             {2, 1, 1, 32, 2},
                                             {4, 1, 1, 32, 3},
                                             {4, 1, 1, 64, 2},
                                             {4, 2, 1, 64, 2}}};

Instantiation flash(const Traits& traits, const Gpu& gpu, const Tiling& tiling) {
  const auto [row_warps, tiles, key_warps, keys, most_stages] = tiling;
  // Without cp.async, only other blocks can hide a copy, and one stage leaves room for more of
  // them.
  const int stages = gpu.architecture >= 80 ? most_stages : 1;
  const int depths = traits.depth + traits.value_depth;
  const int rows = 16 * tiles * row_warps;
  const int threads = 32 * row_warps * key_warps;
  const int shared_bytes =
      std::max(2 * (rows * (traits.depth + 8) + stages * key_warps * keys * (depths + 16)),
               4 * key_warps * rows * (traits.value_depth + 8));
  const int registers = 48 + tiles * (traits.value_depth / 2 + traits.score_registers(keys)) +
                        (traits.depth * tiles <= 128 ? traits.depth * tiles / 4 : 0);
  return {
      .name = fmt::format("attention-{}x{}-w{}x{}", rows, key_warps * keys, row_warps, key_warps),
      .preamble = "#include \"attention/flash.cuh\"",
      .type = fmt::format("FlashAttention<{}, {}, {}, {}, {}, {}, {}>", traits.template_arguments(),
                          traits.aligned, row_warps, tiles, key_warps, keys, stages),
      .threads = threads,
      .least_blocks = resident_blocks(gpu, threads, registers, shared_bytes),
      .rows = rows,
      .value_columns = traits.value_depth,
      .shared_bytes = shared_bytes,
      .packs_bias = traits.bias_width == 4,
      // Loading a key costs about as much as 32 rows' use of it.
      .speed = 6e5 / ((std::max(rows, 64 / key_warps) + 32.0) * depths)};
}

Instantiation warpgroup(const Traits& traits, DType type, const Gpu& gpu, int groups, int keys,
                        bool one_chunk) {
  const int rows = 64 * groups;
  const int depth = padded(traits.depth, 64);
  const int value_depth = padded(traits.value_depth, 64);
  const int shared_bytes = 2 * ((rows + keys) * depth + keys * value_depth) + 24;
  // The first chunk's sums can take the place of its bias.
  const int sums = traits.value_depth / 2;
  const int registers = 28 + (one_chunk ? std::max(traits.score_registers(keys), keys / 2 + sums)
                                        : traits.score_registers(keys) + sums + 16);
  return {.name = fmt::format("attention-wgmma-{}x{}", rows, keys),
          .preamble = products_source(type, keys, traits.value_depth) +
                      "#include \"attention/warpgroup.cuh\"",
          .type = fmt::format("WarpgroupAttention<{}, {}, {}>", traits.template_arguments(), groups,
                              keys),
          .threads = 128 * groups,
          .least_blocks = std::min(4, resident_blocks(gpu, 128 * groups, registers, shared_bytes)),
          .rows = rows,
          .value_columns = value_depth,
          .shared_bytes = shared_bytes,
          .packs_bias = traits.bias_width == 4,
          .mapped_keys = keys,
          .speed = 1.6e6 / ((rows + 8.0) * (depth + value_depth))};
}

void add_warpgroup_instantiations(const plan::Attention& work, const Traits& traits, DType type,
                                  const Gpu& gpu, std::vector<Instantiation>& list) {
  // A short sequence is best taken whole, or in two even parts.
  const int64_t most_keys = work.k.dims[2].bounds().hi;
  std::set<int> chunks = {64, 128};
  if (most_keys <= 256) chunks = {padded(most_keys, 16), padded((most_keys + 1) / 2, 16)};
  for (const int keys : chunks)
    for (const int groups : {1, 2})
      if (groups == 1 || work.q.dims[2].bounds().hi > 64)
        list.push_back(warpgroup(traits, type, gpu, groups, keys, most_keys <= keys));
}

/// Nothing if its registers or shared memory do not suffice.
std::optional<Instantiation> pipelined(const Traits& traits, DType type, const Gpu& gpu, int groups,
                                       int keys, int64_t most_keys) {
  constexpr std::array kRegistersByGroups = {0, 0, 232, 160, 112};
  // The assembler keeps these from a wgmma's operands.
  constexpr int kOtherRegisters = 26;
  constexpr int kMostStages = 4;
  constexpr int kBarrierBytes = 128;
  if (3 * keys / 4 + traits.value_depth / 2 + kOtherRegisters > kRegistersByGroups[groups])
    return std::nullopt;
  const int rows = 64 * groups;
  const int panel = std::max(traits.depth, traits.value_depth) <= 32 ? 32 : 64;
  const int depth = padded(traits.depth, panel);
  const int query_bytes = 2 * rows * depth;
  const int stage_bytes = 2 * keys * (depth + padded(traits.value_depth, panel)) + 4 * keys;
  const int room = gpu.shared_bytes - kBarrierBytes;
  // A tile of one chunk needs new queries at every stage.
  int query_slots = most_keys <= keys ? 3 : 2;
  while (query_slots > 1 && query_slots * query_bytes + 2 * stage_bytes > room) --query_slots;
  const int stages = std::min((room - query_slots * query_bytes) / stage_bytes, kMostStages);
  if (stages < 2) return std::nullopt;
  // In clocks for one key. A group's products take one for each 32 columns; its turn comes round
  // once its softmax is done and the other groups have had theirs.
  const double products = (traits.depth + traits.value_depth) / 32.0;
  const double round = std::max({products + 12, 6.5 * groups, 1.25 * groups * products});
  return Instantiation{
      .name = fmt::format("attention-wgmma-{}x{}-pipelined", rows, keys),
      .preamble =
          products_source(type, keys, traits.value_depth) + "#include \"attention/pipelined.cuh\"",
      .type = fmt::format("PipelinedAttention<T, {}, {}, {}, {}, {}, {}, {}, {}, {}>", traits.depth,
                          traits.value_depth, traits.bias_rows > 0, groups, keys, panel, stages,
                          query_slots, kRegistersByGroups[groups]),
      .threads = 128 * (groups + 1),
      .rows = rows,
      .value_columns = traits.value_depth,
      .shared_bytes = query_slots * query_bytes + stages * stage_bytes + kBarrierBytes,
      .mapped_keys = keys,
      .panel = panel,
      .persistent = true,
      .speed = gpu.clocks_per_microsecond / round};
}

/// For each number of groups, the longest chunk that fits, evened out over a short sequence.
void add_pipelined_instantiations(const plan::Attention& work, const Traits& traits, DType type,
                                  const Gpu& gpu, std::vector<Instantiation>& list) {
  if (traits.bias_rows > 1) return;
  const int64_t most_keys = std::clamp<int64_t>(work.k.dims[2].bounds().hi, 1, 1 << 20);
  for (int groups = 2; groups <= 4 && work.q.dims[2].bounds().hi > 64 * (groups - 1); ++groups)
    for (int longest = 128; longest >= 64; longest -= 16) {
      const int keys = padded(divide_up(most_keys, divide_up(most_keys, int64_t{longest})), 16);
      if (auto instance = pipelined(traits, type, gpu, groups, keys, most_keys)) {
        list.push_back(std::move(*instance));
        break;
      }
    }
}

void add_tensor_core_instantiations(const plan::Attention& work, const Traits& traits, DType type,
                                    const Gpu& gpu, std::vector<Instantiation>& list) {
  for (const Tiling& tiling : kTilings) list.push_back(flash(traits, gpu, tiling));
  if (gpu.architecture != 90 || !traits.aligned) return;
  add_warpgroup_instantiations(work, traits, type, gpu, list);
  add_pipelined_instantiations(work, traits, type, gpu, list);
}

bool is_small_head(const Size& head) {
  return head.is_constant() && head.constant() > 0 && head.constant() <= kLargestHead;
}

}  // namespace

std::vector<Instantiation> instantiations(const plan::Attention& work, DType type, const Gpu& gpu,
                                          bool may_pack_bias) {
  const bool has_instruction =
      type == DType::F16 || (type == DType::BF16 && gpu.architecture >= 80);
  const bool has_small_heads = is_small_head(work.q.dims[3]) && is_small_head(work.v.dims[3]);
  std::vector<Instantiation> list = {plain(work, 4)};
  if (has_instruction && has_small_heads) {
    add_tensor_core_instantiations(work, Traits(work, may_pack_bias), type, gpu, list);
  } else {
    list.push_back(plain(work, 1));
    if (type == DType::F32 && has_small_heads && all_have_aligned_rows(work, 4))
      add_fma_instantiations(work, gpu, list);
  }
  std::erase_if(list, [](const Instantiation& instance) { return instance.least_blocks == 0; });
  return list;
}

std::optional<Instantiation> flash_for_few_rows(const plan::Attention& work, DType type,
                                                const Gpu& gpu, int stages) {
  if (!is_half(type) || gpu.architecture < 80 || !is_small_head(work.q.dims[3]) ||
      !is_small_head(work.v.dims[3]))
    return std::nullopt;
  const Traits traits(work, false);
  return flash(traits, gpu, {1, 1, 4, traits.depth + traits.value_depth <= 128 ? 32 : 16, stages});
}

}  // namespace plumb::backend::cuda::attention
