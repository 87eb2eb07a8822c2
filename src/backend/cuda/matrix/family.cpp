#include "backend/cuda/matrix/family.h"

#include <algorithm>
#include <numeric>

namespace plumb::backend::cuda::matrix {
namespace {

constexpr int kRunWidth = 8;

/// Whether its rows are long and dense, but take stores of no more than four bytes.
bool is_unaligned(const codegen::Epilogue::Access& output) {
  if (!output.view || output.view->strides.back() != Size(1)) return false;
  const plan::View& view = *output.view;
  int64_t alignment = std::gcd(view.offset.known_divisor(), int64_t{kRunWidth});
  for (size_t axis = 0; axis + 1 < view.dims.size(); ++axis)
    alignment = std::gcd(alignment, view.strides[axis].known_divisor());
  return view.dims.back().bounds().hi >= 32 && alignment * byte_size(output.dtype) <= 4;
}

std::optional<Product::Operand> as_matrix(const codegen::Epilogue::Access& input) {
  if (!input.view || !(is_half(input.dtype) || input.dtype == DType::F32)) return std::nullopt;
  const plan::View& view = *input.view;
  const Dims strides = row_major_strides(view.dims);
  for (size_t axis = 0; axis < strides.size(); ++axis)
    if (view.dims[axis] != Size(1) && view.strides[axis] != strides[axis]) return std::nullopt;
  if (view.offset.known_divisor() % 8 != 0 || view.dims.back().known_divisor() % 8 != 0)
    return std::nullopt;
  return Product::Operand{view.buffer, view.offset, view.dims.back(), {}};
}

Demands demands_of(const codegen::Epilogue& epilogue, const plan::Kernel& kernel) {
  Demands demands;
  demands.reductions = epilogue.reductions();
  for (const auto& input : epilogue.inputs()) {
    demands.input_registers += static_cast<int>(byte_size(input.dtype)) * kRunWidth / 4;
    demands.traffic_bytes += static_cast<int>(byte_size(input.dtype));
    if (demands.residual) continue;
    demands.residual = as_matrix(input);
    demands.residual_type = input.dtype;
  }
  for (const auto& output : epilogue.outputs())
    demands.traffic_bytes += static_cast<int>(byte_size(output.dtype));
  demands.unaligned = std::ranges::any_of(epilogue.outputs(), is_unaligned);
  demands.instructions =
      demands.traffic_bytes / 2 + 6 * demands.reductions + (demands.unaligned ? 8 : 0);
  for (const plan::Instruction& instruction : kernel.body) {
    const auto* apply = instruction.as<plan::Instruction::Apply>();
    if (apply != nullptr && !instruction.per_row) demands.instructions += ir::info(apply->op).cost;
  }
  return demands;
}

}  // namespace

Family::Family(const Problem& problem, Product described)
    : gpu(problem.gpu),
      product(std::move(described)),
      epilogue(problem, *product.epilogue, kRunWidth),
      demands(demands_of(epilogue, *product.epilogue)) {
  if (demands.unaligned) by_element.emplace(problem, *product.epilogue, 1);
}

}  // namespace plumb::backend::cuda::matrix
