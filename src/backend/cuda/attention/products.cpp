#include "backend/cuda/attention/products.h"

#include <fmt/core.h>

#include "core/text.h"

namespace plumb::backend::cuda::attention {
namespace {

/// In the instruction, the right operand and the flag come first after the sums, then the left one.
std::string product_function(std::string_view name, DType type, int columns, bool weighs) {
  const int count = columns / 2;
  std::vector<std::string> registers;
  std::vector<std::string> sums;
  for (int i = 0; i < count; ++i) {
    registers.push_back(fmt::format("%{}", i));
    sums.push_back(fmt::format("\"+f\"(sums[{}])", i));
  }
  const std::string left =
      weighs ? fmt::format("{{%{}, %{}, %{}, %{}}}", count + 2, count + 3, count + 4, count + 5)
             : fmt::format("%{}", count + 2);
  return fmt::format(
      "DEVICE void {name}(float (&sums)[{count}], {parameter}, u64 b, int accumulate) {{\n"
      "  asm volatile(\"{{ .reg .pred p; setp.ne.b32 p, %{flag}, 0;"
      " wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{type}.{type}"
      " {{{registers}}}, {left}, %{count}, p, 1, 1, {transposes}; }}\"\n"
      "    : {sums} : \"l\"(b), \"r\"(accumulate), {operands});\n}}\n",
      fmt::arg("name", name), fmt::arg("count", count), fmt::arg("flag", count + 1),
      fmt::arg("parameter", weighs ? "const u32 (&a)[4]" : "u64 a"), fmt::arg("columns", columns),
      fmt::arg("type", type == DType::F16 ? "f16" : "bf16"),
      fmt::arg("registers", join(registers, ", ")), fmt::arg("left", left),
      fmt::arg("transposes", weighs ? "1" : "0, 0"), fmt::arg("sums", join(sums, ", ")),
      fmt::arg("operands", weighs ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))"));
}

}  // namespace

std::string products_source(DType type, int keys, int columns) {
  return "#include \"codegen/prelude.cuh\"\n" +
         product_function("multiply_keys", type, keys, false) +
         product_function("multiply_values", type, columns, true);
}

}  // namespace plumb::backend::cuda::attention
