#include "backend/cuda/matrix/family.h"

#include <algorithm>
#include <numeric>

#include "backend/cuda/codegen/quantizing.h"
#include "plan/fusion/prologue.h"

namespace plumb::backend::cuda::matrix {
namespace {

constexpr int kRunWidth = 8;

/// The elements, up to two runs, that each row starts at a multiple of; 0 unless rows are dense.
int64_t row_alignment(const codegen::Epilogue::Access& access) {
  if (!access.view || access.view->strides.back() != Size(1)) return 0;
  const plan::View& view = *access.view;
  int64_t alignment = std::gcd(view.offset.known_divisor(), int64_t{2} * kRunWidth);
  for (size_t axis = 0; axis + 1 < view.dims.size(); ++axis)
    alignment = std::gcd(alignment, view.strides[axis].known_divisor());
  return alignment;
}

/// Whether its rows are long and dense, but take stores of no more than four bytes.
bool is_unaligned(const codegen::Epilogue::Access& output) {
  const int64_t bytes = row_alignment(output) * static_cast<int64_t>(byte_size(output.dtype));
  return bytes > 0 && bytes <= 4 && output.view->dims.back().bounds().hi >= 32;
}

bool has_whole_vectors_of_bytes(const codegen::Epilogue::Access& access) {
  return byte_size(access.dtype) == 1 && row_alignment(access) == 16 &&
         access.view->dims.back().known_divisor() % 16 == 0;
}

std::optional<Product::Operand> as_matrix(const codegen::Epilogue::Access& input) {
  const bool codes = bit_size(input.dtype) == 8 && input.dtype != DType::Bool;
  if (!input.view || !(codes || is_half(input.dtype) || input.dtype == DType::F32))
    return std::nullopt;
  const int alignment = codes ? 16 : 8;
  const plan::View& view = *input.view;
  const Dims strides = row_major_strides(view.dims);
  for (size_t axis = 0; axis < strides.size(); ++axis)
    if (view.dims[axis] != Size(1) && view.strides[axis] != strides[axis]) return std::nullopt;
  if (view.offset.known_divisor() % alignment != 0 ||
      view.dims.back().known_divisor() % alignment != 0)
    return std::nullopt;
  return Product::Operand{view.buffer, view.offset, view.dims.back(), {}};
}

Demands demands_of(const codegen::Epilogue& epilogue, const plan::Kernel& kernel) {
  Demands demands;
  demands.reductions = epilogue.reductions();
  demands.constant_registers = epilogue.constant_registers();
  demands.pairs_runs = demands.reductions == 0 &&
                       std::ranges::all_of(epilogue.inputs(), has_whole_vectors_of_bytes) &&
                       std::ranges::all_of(epilogue.outputs(), has_whole_vectors_of_bytes);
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
  for (int n = 0; n < std::ssize(kernel.body); ++n) {
    const auto* apply = kernel.body[n].as<plan::Instruction::Apply>();
    if (apply == nullptr || kernel.body[n].per_row) continue;
    demands.instructions += codegen::reciprocal_scale(kernel, n) ? 1 : ir::info(apply->op).cost;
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
  if (demands.pairs_runs) in_pairs.emplace(problem, *product.epilogue, kRunWidth, false, true);
  if (product.prologue && !plan::only_copies(*product.prologue))
    prologue.emplace(problem, *product.prologue);
}

}  // namespace plumb::backend::cuda::matrix
