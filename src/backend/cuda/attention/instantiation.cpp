#include "backend/cuda/attention/instantiation.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "backend/architectures.h"
#include "core/integers.h"
#include "core/text.h"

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

/// What the tensor-core kernels are specialised for, whatever their tiles.
struct Traits {
  explicit Traits(const plan::Attention& work)
      : depth(padded(work.q.dims[3].constant(), 16)),
        value_depth(padded(work.v.dims[3].constant(), 16)),
        aligned(has_aligned_rows(work.q, 8) && has_aligned_rows(work.k, 8) &&
                has_aligned_rows(work.v, 8) && has_aligned_rows(work.output, 8)) {
    if (!work.bias) return;
    bias_rows = work.bias->strides[2] != 0 && work.bias->dims[2] != 1 ? 2 : 1;
    bias_width = work.bias->strides[3] == 1 && has_aligned_rows(*work.bias, 2) ? 2 : 1;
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
      // Loading a key costs about as much as 32 rows' use of it.
      .speed = 8e5 / ((std::max(rows, 64 / key_warps) + 32.0) * depths)};
}

/// The wgmma that starts scores (64 x keys) += q k', over 16 columns of both.
std::string key_product(DType type, int keys) {
  const int count = keys / 2;
  std::vector<std::string> registers;
  std::vector<std::string> operands;
  for (int i = 0; i < count; ++i) {
    registers.push_back(fmt::format("%{}", i));
    operands.push_back(fmt::format("\"+f\"(scores[{}])", i));
  }
  return fmt::format(
      "DEVICE void multiply_keys(float (&scores)[{0}], u64 q, u64 k, int accumulate) {{\n"
      "  asm volatile(\"{{ .reg .pred p; setp.ne.b32 p, %{2}, 0;"
      " wgmma.mma_async.sync.aligned.m64n{3}k16.f32.{4}.{4} {{{5}}}, %{0}, %{1}, p, 1, 1, 0, 0; "
      "}}\"\n"
      "    : {6} : \"l\"(q), \"l\"(k), \"r\"(accumulate));\n}}\n",
      count, count + 1, count + 2, keys, type == DType::F16 ? "f16" : "bf16", join(registers, ", "),
      join(operands, ", "));
}

Instantiation warpgroup(const Traits& traits, DType type, const Gpu& gpu, int groups, int keys,
                        bool one_chunk) {
  const int rows = 64 * groups;
  const int depth = padded(traits.depth, 64);
  const int value_depth = padded(traits.value_depth, 64);
  const int shared_bytes = 2 * ((rows + keys) * depth + keys * value_depth) + 24;
  // The first chunk's sums can take the place of its bias.
  const int sums = value_depth / 2;
  const int registers = 28 + (one_chunk ? std::max(traits.score_registers(keys), keys / 2 + sums)
                                        : traits.score_registers(keys) + sums + 16);
  return {.name = fmt::format("attention-wgmma-{}x{}", rows, keys),
          .preamble = "#include \"codegen/prelude.cuh\"\n" + key_product(type, keys) +
                      "#include \"attention/warpgroup.cuh\"",
          .type = fmt::format("WarpgroupAttention<{}, {}, {}>", traits.template_arguments(), groups,
                              keys),
          .threads = 128 * groups,
          .least_blocks = std::min(4, resident_blocks(gpu, 128 * groups, registers, shared_bytes)),
          .rows = rows,
          .value_columns = value_depth,
          .shared_bytes = shared_bytes,
          .mapped_keys = keys,
          .speed = 2.5e6 / ((rows + 32.0) * (depth + value_depth))};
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

bool suits_tensor_cores(const Size& head) {
  return head.is_constant() && head.constant() <= kLargestHead;
}

}  // namespace

std::vector<Instantiation> instantiations(const plan::Attention& work, DType type, const Gpu& gpu) {
  const bool has_instruction =
      type == DType::F16 || (type == DType::BF16 && gpu.architecture >= 80);
  if (!has_instruction || !suits_tensor_cores(work.q.dims[3]) ||
      !suits_tensor_cores(work.v.dims[3]))
    return {plain(work, 4), plain(work, 1)};
  const Traits traits(work);
  std::vector<Instantiation> list = {plain(work, 4)};
  for (const Tiling& tiling : kTilings) list.push_back(flash(traits, gpu, tiling));
  if (gpu.architecture == 90 && traits.aligned)
    add_warpgroup_instantiations(work, traits, type, gpu, list);
  std::erase_if(list, [](const Instantiation& instance) { return instance.least_blocks == 0; });
  return list;
}

std::optional<Instantiation> flash_for_few_rows(const plan::Attention& work, DType type,
                                                const Gpu& gpu, int stages) {
  if (!is_half(type) || gpu.architecture < 80 || !suits_tensor_cores(work.q.dims[3]) ||
      !suits_tensor_cores(work.v.dims[3]))
    return std::nullopt;
  const Traits traits(work);
  return flash(traits, gpu, {1, 1, 4, traits.depth + traits.value_depth <= 128 ? 32 : 16, stages});
}

}  // namespace plumb::backend::cuda::attention
