#include "ir/ops.h"

#include <array>

#include "core/fail.h"
#include "ir/shapes.h"

namespace plumb::ir {

std::string name_of(const Op& op) {
  // clang-format off
  static constexpr std::array kNames = {
      "parameter", "literal", "iota", "elementwise", "cast", "reduce", "scan", "reshape",
      "transpose", "broadcast", "slice", "concat", "pad", "remap", "gather", "index", "wrap_index",
      "scatter", "conv", "conv_transpose", "matmul", "pool", "norm", "softmax", "attention", "top_k",
      "fourier", "roi_align",
      "suppress", "read_sizes", "require", "if", "loop", "custom", "quantize", "dequantize",
      "recurrent"};
  // clang-format on
  static_assert(kNames.size() == std::variant_size_v<Op>);
  std::string name = kNames[op.index()];
  return std::visit(
      [&]<class T>(const T& held) -> std::string {
        if constexpr (std::is_same_v<T, Elementwise>)
          return std::string(info(held.op).name);
        else if constexpr (requires { to_string(held.kind); })
          return fmt::format("{}_{}", name, to_string(held.kind));
        else if constexpr (std::is_same_v<T, Softmax>)
          return held.log ? "log_softmax" : name;
        else if constexpr (std::is_same_v<T, Recurrent>)
          return to_string(held.cell);
        else if constexpr (std::is_same_v<T, Norm>)
          return held.centred ? name : "rms_norm";
        else
          return name;
      },
      op);
}

bool has_effects(const Op& op) {
  return std::holds_alternative<ReadSizes>(op) || std::holds_alternative<Require>(op) ||
         std::holds_alternative<If>(op) || std::holds_alternative<Loop>(op) ||
         std::holds_alternative<Custom>(op);
}

Dims sizes_of(const Op& op) {
  Dims sizes;
  const auto all = [&](const Dims& dims) { sizes.insert(sizes.end(), dims.begin(), dims.end()); };
  const auto results = [&](const std::vector<Type>& types) {
    for (const Type& type : types) all(type.dims);
  };
  std::visit(Overloaded{
                 [&](const Parameter& held) { all(held.type.dims); },
                 [&](const Iota& held) { all(held.dims), all({held.value}); },
                 [&](const Reshape& held) { all(held.dims); },
                 [&](const Broadcast& held) { all(held.dims); },
                 [&](const Slice& held) { all(held.starts), all(held.dims); },
                 [&](const Pad& held) { all(held.before), all(held.after); },
                 [&](const Remap& held) {
                   all(held.dims), all(held.coordinates);
                   for (const Condition& condition : held.mask) all({condition.expression});
                 },
                 [&](const WrapIndex& held) { all({held.extent}); },
                 [&](const TopK& held) { all({held.k}); },
                 [&](const Suppress& held) { all({held.most}); },
                 [&](const Fourier& held) { all({held.length, held.bins}); },
                 [&](const ReadSizes& held) { all(held.symbols); },
                 [&](const Require& held) { all({held.condition.expression}); },
                 [&](const Custom& held) { results(held.results); },
                 [&](const If& held) { results(held.results); },
                 [&](const Loop& held) {
                   results(held.results);
                   if (held.trips) all({*held.trips});
                 },
                 [](const auto&) {},
             },
             op);
  return sizes;
}

}  // namespace plumb::ir
