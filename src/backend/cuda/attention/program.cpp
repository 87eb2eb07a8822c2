#include "backend/cuda/attention/program.h"

#include <fmt/core.h>

#include <bit>

#include "backend/cuda/attention/packed_bias.h"
#include "backend/cuda/codegen/code.h"
#include "core/text.h"

namespace plumb::backend::cuda::attention {
namespace {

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

std::string problem_text(const plan::Attention& work, Binder& binder) {
  const auto& [q, k, v, bias, output, options] = work;
  return join({binder.heads("q", q), binder.heads("k", k), binder.heads("v", v),
               binder.heads("out", output), bias ? binder.heads("bias", *bias) : "{}",
               bias ? binder.size(bias->strides[3]) : "0",
               bias && bias->dims[0] != q.dims[0] ? binder.size(bias->dims[0]) : "0",
               binder.count(q.dims[1]), binder.count(floor_div(q.dims[1], k.dims[1])),
               binder.count(q.dims[2]), binder.count(k.dims[2]), binder.count(q.dims[3]),
               binder.count(v.dims[3]),
               fmt::format("__uint_as_float({}u)",
                           std::bit_cast<uint32_t>(static_cast<float>(options.scale))),
               fmt::format("{}, {}, {}, {:e}f", options.causal, options.zero_masked_rows,
                           options.zero_nan_rows, ir::AttentionOptions::kReplacingBias),
               fmt::format("{}", options.bias_replaces)},
              ", ");
}

}  // namespace

Program::Program(const Problem& problem, const plan::Attention& work, const Instantiation& instance,
                 const Extra& extra)
    : launch_{.block = {instance.threads, 1, 1}, .shared_bytes = instance.shared_bytes} {
  Binder binder;
  plan::Attention as_read = work;
  if (instance.packs_bias) as_read.bias = packed_bias_view(work.bias.value());
  const std::string members = problem_text(as_read, binder);
  sizes_ = binder.sizes();

  std::string parameters = "const T* q, const T* k, const T* v, T* out, u8* overflow";
  for (const plan::View* view : {&work.q, &work.k, &work.v, &work.output})
    launch_.arguments.emplace_back(Pointer{Pointer::Space::Buffer, view->buffer});
  launch_.arguments.emplace_back(Pointer{Pointer::Space::Overflow});
  if (work.bias) {
    parameters += ", const float* bias";
    launch_.arguments.emplace_back(instance.packs_bias
                                       ? Pointer{Pointer::Space::Packed}
                                       : Pointer{Pointer::Space::Buffer, work.bias->buffer});
  }
  for (size_t i = 0; i < sizes_.size(); ++i) parameters += fmt::format(", i64 size{}", i);

  const DType type = problem.buffers[work.q.buffer].dtype;
  launch_.source = std::make_shared<Source>(Source{
      "attention",
      fmt::format("constexpr int kOverflowLimit = {8};\n{0}\nusing T = {1};\nusing Kernel = {2};\n"
                  "static_assert({3} == 0 || sizeof(Kernel::Shared) == {3});\n"
                  "extern \"C\" __global__ __launch_bounds__({4}, {5}) void attention({6}) {{\n"
                  "  Kernel::run({7});\n}}\n",
                  instance.preamble, codegen::type_name(type), instance.type, instance.shared_bytes,
                  instance.threads, instance.least_blocks, parameters + extra.parameters,
                  "{" + members + ", {overflow}}" + extra.arguments,
                  type == DType::F16 ? problem.overflow_limit : 0)});
}

KernelLaunch Program::launch(const Bindings& sizes) const {
  KernelLaunch launch = launch_;
  for (const Size& size : sizes_) launch.arguments.emplace_back(size.evaluate(sizes));
  return launch;
}

}  // namespace plumb::backend::cuda::attention
