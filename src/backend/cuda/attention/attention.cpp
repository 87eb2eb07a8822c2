#include "backend/cuda/attention/attention.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "core/text.h"

namespace plumb::backend::cuda::attention {
namespace {

constexpr int64_t kLargestFlashHead = 256;
/// Rows and keys are counted in ints, with room for a tile past the end.
constexpr int64_t kLongestSequence = int64_t{1} << 30;

int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// One instance of a kernel template, and how its blocks divide the work.
struct Variant {
  std::string name;
  std::string header;
  std::string type;
  int threads = 0;
  int least_blocks = 1;  ///< On one multiprocessor, which bounds the registers.
  int rows = 0;
  int value_columns = 0;
  int shared_bytes = 0;
  /// Keys that a block passes in a microsecond.
  double speed = 0;
};

/// Writes the members of Attention<T>. A size that is not static becomes a parameter.
class Binder {
 public:
  std::string size(const Size& value) {
    if (value.is_constant()) return std::to_string(value.constant());
    sizes_.push_back(value);
    return fmt::format("size{}", sizes_.size() - 1);
  }
  std::string count(const Size& value) { return fmt::format("int({})", size(value)); }
  std::string heads(std::string_view pointer, const plan::View& view) {
    std::vector<std::string> members = {fmt::format("{} + {}", pointer, size(view.offset))};
    for (int axis = 0; axis < 3; ++axis) members.push_back(size(view.strides[axis]));
    return '{' + join(members, ", ") + '}';
  }
  const Dims& sizes() const { return sizes_; }

 private:
  Dims sizes_;
};

class AttentionTactic final : public KernelTactic {
 public:
  AttentionTactic(const Problem& problem, std::string_view element, Variant variant)
      : work_(*problem.step.as<plan::Attention>()),
        gpu_(problem.gpu),
        variant_(std::move(variant)) {
    Binder binder;
    const std::string members = problem_text(binder);
    sizes_ = binder.sizes();
    std::string parameters = "const T* q, const T* k, const T* v, T* out";
    if (work_.bias) parameters += ", const float* bias";
    for (size_t i = 0; i < sizes_.size(); ++i) parameters += fmt::format(", i64 size{}", i);
    source_ = std::make_shared<Source>(Source{
        "attention",
        fmt::format("#include \"attention/{}\"\nusing T = {};\nusing Kernel = {};\n"
                    "static_assert({} == 0 || sizeof(Kernel::Shared) == {});\n"
                    "extern \"C\" __global__ __launch_bounds__({}, {}) void attention({}) {{\n"
                    "  Kernel::run({{{}}});\n}}\n",
                    variant_.header, element, variant_.type, variant_.shared_bytes,
                    variant_.shared_bytes, variant_.threads, variant_.least_blocks, parameters,
                    members)});
  }

  std::string name() const override { return variant_.name; }

  std::optional<Launches> bind(const Bindings& sizes) const override {
    const Shape output = evaluate(work_.output.dims, sizes);
    if (element_count(output) == 0) return Launches{};
    KernelLaunch launch{source_};
    launch.grid = {output[0] * output[1] * ceil_div(output[2], variant_.rows),
                   ceil_div(output[3], variant_.value_columns), 1};
    if (std::max(output[2], work_.k.dims[2].evaluate(sizes)) > kLongestSequence ||
        launch.grid[0] > INT32_MAX || launch.grid[1] > 65535)
      return std::nullopt;
    launch.block[0] = variant_.threads;
    launch.shared_bytes = variant_.shared_bytes;
    for (const plan::View* view : {&work_.q, &work_.k, &work_.v, &work_.output})
      launch.arguments.emplace_back(Pointer{Pointer::Space::Buffer, view->buffer});
    if (work_.bias)
      launch.arguments.emplace_back(Pointer{Pointer::Space::Buffer, work_.bias->buffer});
    for (const Size& size : sizes_) launch.arguments.emplace_back(size.evaluate(sizes));
    return Launches{{std::move(launch)}};
  }

  double estimate(const Bindings& sizes) const override {
    const Shape output = evaluate(work_.output.dims, sizes);
    const int64_t blocks = output[0] * output[1] * ceil_div(output[2], variant_.rows);
    const auto keys = static_cast<double>(work_.k.dims[2].evaluate(sizes));
    return 2 + static_cast<double>(ceil_div(blocks, gpu_.multiprocessors)) * keys / variant_.speed;
  }

 private:
  std::string problem_text(Binder& binder) const {
    const auto& [q, k, v, bias, output, options] = work_;
    return join({binder.heads("q", q), binder.heads("k", k), binder.heads("v", v),
                 binder.heads("out", output), bias ? binder.heads("bias", *bias) : "{}",
                 bias ? binder.size(bias->strides[3]) : "0", binder.count(q.dims[1]),
                 binder.count(floor_div(q.dims[1], k.dims[1])), binder.count(q.dims[2]),
                 binder.count(k.dims[2]), binder.count(q.dims[3]), binder.count(v.dims[3]),
                 fmt::format("__uint_as_float({}u)",
                             std::bit_cast<uint32_t>(static_cast<float>(options.scale))),
                 options.causal ? "true" : "false", options.zero_masked_rows ? "true" : "false"},
                ", ");
  }

  const plan::Attention& work_;
  Gpu gpu_;
  Variant variant_;
  Dims sizes_;
  std::shared_ptr<const Source> source_;
};

Variant plain_variant(const plan::Attention& work, int rows_per_thread) {
  const int column_groups = work.v.dims[3].bounds().hi <= 64 ? 1 : 2;
  return {.name = fmt::format("attention-fp32-{}", 16 * rows_per_thread),
          .header = "plain.cuh",
          .type = fmt::format("PlainAttention<T, {}, {}>", rows_per_thread, column_groups),
          .threads = 256,
          .rows = 16 * rows_per_thread,
          .value_columns = 64 * column_groups,
          .speed = 40.0 / (1 + rows_per_thread)};
}

/// As FlashAttention's parameters.
struct Tiling {
  int row_warps, tiles, key_warps, keys, stages;
};

// The first few spread the keys of 16 or 32 queries over a block. The last take a whole short
// sequence in one block, so that its keys are read once.
constexpr std::array<Tiling, 12> kTilings = {{{1, 1, 4, 32, 2},
                                              {1, 1, 8, 16, 2},
                                              {1, 1, 4, 16, 2},
                                              {2, 1, 4, 32, 2},
                                              {2, 1, 2, 64, 2},
                                              {2, 1, 1, 32, 2},
                                              {4, 1, 1, 32, 3},
                                              {4, 1, 1, 64, 2},
                                              {8, 1, 1, 64, 2},
                                              {7, 1, 1, 64, 2},
                                              {4, 2, 1, 64, 2},
                                              {7, 2, 1, 32, 3}}};

bool is_aligned(const plan::Attention& work) {
  return std::ranges::all_of(
      std::array{&work.q, &work.k, &work.v, &work.output}, [](const plan::View* view) {
        bool aligned =
            view->offset.known_divisor() % 8 == 0 && view->dims[3].known_divisor() % 8 == 0;
        for (int axis = 0; axis < 3; ++axis)
          aligned &= view->dims[axis] == 1 || view->strides[axis].known_divisor() % 8 == 0;
        return aligned;
      });
}

std::optional<Variant> flash_variant(const plan::Attention& work, const Gpu& gpu,
                                     const Tiling& tiling) {
  const auto padded = [](const Size& head) {
    return static_cast<int>(std::max<int64_t>(ceil_div(head.constant(), 16), 1) * 16);
  };
  const int depth = padded(work.q.dims[3]);
  const int value_depth = padded(work.v.dims[3]);
  const auto [row_warps, tiles, key_warps, keys, stages] = tiling;
  const bool by_query = work.bias && work.bias->strides[2] != 0 && work.bias->dims[2] != 1;
  const int rows = 16 * tiles * row_warps;
  const int threads = 32 * row_warps * key_warps;
  const int shared_bytes =
      std::max(2 * (rows * (depth + 8) + stages * key_warps * keys * (depth + value_depth + 16)),
               4 * key_warps * rows * (value_depth + 8));
  const int registers = 40 + tiles * (value_depth + keys * (by_query ? 2 : 1)) / 2 +
                        (depth * tiles <= 128 ? depth * tiles / 4 : 0) + (work.bias ? keys / 4 : 0);
  if (shared_bytes > gpu.shared_bytes || registers > 255) return std::nullopt;

  return Variant{
      .name = fmt::format("attention-{}x{}-w{}x{}", rows, key_warps * keys, row_warps, key_warps),
      .header = "flash.cuh",
      .type = fmt::format("FlashAttention<T, {}, {}, Bias::{}, {}, {}, {}, {}, {}, {}>", depth,
                          value_depth,
                          by_query    ? "ByQueryAndKey"
                          : work.bias ? "ByKey"
                                      : "None",
                          is_aligned(work), row_warps, tiles, key_warps, keys, stages),
      .threads = threads,
      .least_blocks = std::max(
          1, std::min(65536 / (threads * registers), gpu.shared_bytes / (shared_bytes + 1024))),
      .rows = rows,
      .value_columns = value_depth,
      .shared_bytes = shared_bytes,
      // Loading a key costs about as much as 32 rows' use of it.
      .speed = 1.2e6 / ((std::max(rows, 64 / key_warps) + 32.0) * (depth + value_depth))};
}

bool suits_flash(const Size& head) {
  return head.is_constant() && head.constant() <= kLargestFlashHead;
}

}  // namespace

KernelTactics tactics(const Problem& problem) {
  const auto* work = problem.step.as<plan::Attention>();
  if (work == nullptr) return {};
  const DType type = problem.buffers[work->q.buffer].dtype;
  if (!is_half(type) && type != DType::F32) return {};
  const std::string_view element = type == DType::F16 ? "f16" : is_half(type) ? "bf16" : "float";

  KernelTactics list;
  const auto add = [&](Variant variant) {
    list.push_back(std::make_unique<AttentionTactic>(problem, element, std::move(variant)));
  };
  add(plain_variant(*work, 4));
  if (!is_half(type) || !suits_flash(work->q.dims[3]) || !suits_flash(work->v.dims[3])) {
    add(plain_variant(*work, 1));
    return list;
  }
  for (const Tiling& tiling : kTilings)
    if (auto variant = flash_variant(*work, problem.gpu, tiling)) add(std::move(*variant));
  return list;
}

}  // namespace plumb::backend::cuda::attention
