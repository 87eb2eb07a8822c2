#include "backend/cuda/attention/attention.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "backend/cuda/attention/instantiation.h"
#include "core/integers.h"
#include "core/text.h"

namespace plumb::backend::cuda::attention {
namespace {

/// Rows, keys and tiles are counted in ints, with room for a tile past the end.
constexpr int64_t kMostCounted = int64_t{1} << 30;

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

/// Boxes of `rows` rows by 64 columns. Nothing for a view that is empty or broadcast.
std::optional<TensorMap> tensor_map(const plan::View& view, DType type, int rows,
                                    const Bindings& sizes) {
  const auto width = static_cast<int64_t>(byte_size(type));
  TensorMap map{.base = {Pointer::Space::Buffer, view.buffer, view.offset.evaluate(sizes) * width},
                .dtype = type,
                .box = {64, rows, 1, 1},
                .swizzle_bytes = 128};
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
        overflow_limit_(type == DType::F16 ? problem.overflow_limit : 0),
        instance_(std::move(instance)) {
    Binder binder;
    const std::string members = problem_text(binder);
    sizes_ = binder.sizes();
    source_ = std::make_shared<Source>(Source{"attention", program_text(members)});
  }

  std::string name() const override { return instance_.name; }

  std::optional<Launches> bind(const Bindings& sizes) const override {
    const Shape output = evaluate(work_.output.dims, sizes);
    if (element_count(output) == 0) return Launches{};
    KernelLaunch launch{source_};
    launch.grid = {tiles(output), divide_up(output[3], instance_.value_columns), 1};
    if (std::max({output[2], keys(sizes), launch.grid[0]}) > kMostCounted || launch.grid[1] > 65535)
      return std::nullopt;
    launch.block[0] = instance_.threads;
    launch.shared_bytes = instance_.shared_bytes;
    for (const plan::View* view : {&work_.q, &work_.k, &work_.v, &work_.output})
      launch.arguments.emplace_back(Pointer{Pointer::Space::Buffer, view->buffer});
    launch.arguments.emplace_back(Pointer{Pointer::Space::Overflow});
    if (work_.bias)
      launch.arguments.emplace_back(Pointer{Pointer::Space::Buffer, work_.bias->buffer});
    for (const Size& size : sizes_) launch.arguments.emplace_back(size.evaluate(sizes));
    if (instance_.mapped_keys > 0 && !add_maps_and_runs(launch, sizes)) return std::nullopt;
    return Launches{{std::move(launch)}};
  }

  double estimate(const Bindings& sizes) const override {
    const int64_t turns =
        divide_up(tiles(evaluate(work_.output.dims, sizes)), gpu_.multiprocessors);
    return 2 + static_cast<double>(turns * keys(sizes)) / instance_.speed;
  }

 private:
  int64_t keys(const Bindings& sizes) const { return work_.k.dims[2].evaluate(sizes); }
  int64_t tiles(const Shape& output) const {
    return output[0] * output[1] * divide_up(output[2], instance_.rows);
  }

  /// What WarpgroupAttention takes beside the rest.
  bool add_maps_and_runs(KernelLaunch& launch, const Bindings& sizes) const {
    for (const plan::View* view : {&work_.q, &work_.k, &work_.v}) {
      const int rows = view == &work_.q ? instance_.rows : instance_.mapped_keys;
      std::optional<TensorMap> map = tensor_map(*view, type_, rows, sizes);
      if (!map) return false;
      launch.arguments.emplace_back(std::move(*map));
    }
    // Tiles of unequal length are better handed out one by one.
    const bool uneven = work_.options.causal && keys(sizes) > instance_.mapped_keys;
    const int64_t count = launch.grid[0];
    const int64_t resident = int64_t{gpu_.multiprocessors} * instance_.least_blocks;
    const int64_t run = uneven ? 1 : divide_up(count, resident);
    launch.grid[0] = divide_up(count, run);
    for (const int64_t value : {count, run})
      launch.arguments.emplace_back(static_cast<int32_t>(value));
    return true;
  }

  std::string program_text(const std::string& members) const {
    std::string parameters = "const T* q, const T* k, const T* v, T* out, u8* overflow";
    if (work_.bias) parameters += ", const float* bias";
    for (size_t i = 0; i < sizes_.size(); ++i) parameters += fmt::format(", i64 size{}", i);
    std::string arguments = "{" + members + ", {overflow}}";
    if (instance_.mapped_keys > 0) {
      for (const char* map : {"q_map", "k_map", "v_map"})
        parameters += fmt::format(", const __grid_constant__ hopper::TensorMap {}", map);
      parameters += ", int tiles, int run";
      arguments += ", q_map, k_map, v_map, tiles, run";
    }
    const char* element = type_ == DType::F16 ? "f16" : type_ == DType::BF16 ? "bf16" : "float";
    return fmt::format(
        "constexpr int kOverflowLimit = {8};\n{0}\nusing T = {1};\nusing Kernel = {2};\n"
        "static_assert({3} == 0 || sizeof(Kernel::Shared) == {3});\n"
        "extern \"C\" __global__ __launch_bounds__({4}, {5}) void attention({6}) {{\n"
        "  Kernel::run({7});\n}}\n",
        instance_.preamble, element, instance_.type, instance_.shared_bytes, instance_.threads,
        instance_.least_blocks, parameters, arguments, overflow_limit_);
  }

  std::string problem_text(Binder& binder) const {
    const auto& [q, k, v, bias, output, options] = work_;
    return join({binder.heads("q", q), binder.heads("k", k), binder.heads("v", v),
                 binder.heads("out", output), bias ? binder.heads("bias", *bias) : "{}",
                 bias ? binder.size(bias->strides[3]) : "0", binder.count(q.dims[1]),
                 binder.count(floor_div(q.dims[1], k.dims[1])), binder.count(q.dims[2]),
                 binder.count(k.dims[2]), binder.count(q.dims[3]), binder.count(v.dims[3]),
                 fmt::format("__uint_as_float({}u)",
                             std::bit_cast<uint32_t>(static_cast<float>(options.scale))),
                 fmt::format("{}, {}, {}, {:e}f", options.causal, options.zero_masked_rows,
                             options.zero_nan_rows, ir::AttentionOptions::kReplacingBias),
                 fmt::format("{}", options.bias_replaces)},
                ", ");
  }

  const plan::Attention& work_;
  DType type_;
  Gpu gpu_;
  int overflow_limit_;
  Instantiation instance_;
  Dims sizes_;
  std::shared_ptr<const Source> source_;
};

}  // namespace

KernelTactics tactics(const Problem& problem) {
  const auto* work = problem.step.as<plan::Attention>();
  if (work == nullptr) return {};
  const DType type = problem.buffers[work->q.buffer].dtype;
  if (!is_half(type) && type != DType::F32) return {};
  KernelTactics list;
  for (Instantiation& instance : instantiations(*work, type, problem.gpu))
    list.push_back(std::make_unique<AttentionTactic>(*work, type, problem, std::move(instance)));
  return list;
}

}  // namespace plumb::backend::cuda::attention
