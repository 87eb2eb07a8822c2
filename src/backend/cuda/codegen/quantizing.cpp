#include "backend/cuda/codegen/quantizing.h"

#include <algorithm>
#include <cmath>

#include "core/narrow.h"

namespace plumb::backend::cuda::codegen {
namespace {

using plan::Instruction;

bool applies(const Instruction& instruction, ir::ScalarOp op) {
  const auto* apply = instruction.as<Instruction::Apply>();
  return apply != nullptr && apply->op == op && instruction.type == DType::F32;
}

std::optional<DType> converted_to(const Instruction& instruction) {
  const auto* convert = instruction.as<Instruction::Convert>();
  return convert ? std::optional(convert->to) : std::nullopt;
}

/// The second operand of n, if n applies `op` and that is a literal.
std::optional<double> literal_operand(const plan::Kernel& kernel, int n, ir::ScalarOp op) {
  if (!applies(kernel.body[n], op)) return std::nullopt;
  const auto* literal = kernel.body[kernel.body[n].args[1]].as<Instruction::Literal>();
  return literal ? std::optional(literal->real) : std::nullopt;
}

template <class Test>
bool all_readers(const plan::Kernel& kernel, int n, Test test) {
  for (int reader = n + 1; reader < std::ssize(kernel.body); ++reader)
    if (std::ranges::count(kernel.body[reader].args, n) > 0 && !test(reader)) return false;
  return true;
}

/// Whether a sum or an approximated function goes into n.
bool is_inexact(const plan::Kernel& kernel, int n) {
  using enum ir::ScalarOp;
  std::vector<bool> inexact;
  for (const Instruction& instruction : std::span(kernel.body).first(n + 1)) {
    const auto is_applied = [&](ir::ScalarOp op) { return applies(instruction, op); };
    const auto* reduce = instruction.as<Instruction::Reduce>();
    inexact.push_back(
        instruction.as<Instruction::Accumulator>() ||
        (reduce && reduce->kind != ir::ReduceKind::Max && reduce->kind != ir::ReduceKind::Min) ||
        std::ranges::any_of(std::array{Rsqrt, Exp, Sigmoid, Silu, Gelu, GeluTanh}, is_applied) ||
        std::ranges::any_of(instruction.args, [&](int arg) { return bool(inexact[arg]); }));
  }
  return inexact[n];
}

}  // namespace

bool quantizes(const plan::Kernel& kernel) {
  return std::ranges::any_of(kernel.body, [&](const Instruction& instruction) {
    const std::optional<DType> to = converted_to(instruction);
    return to && *to != DType::Bool && bit_size(*to) <= 8 &&
           kernel.body[instruction.args[0]].type == DType::F32;
  });
}

bool only_becomes_codes(const plan::Kernel& kernel, int n) {
  using enum ir::ScalarOp;
  return all_readers(kernel, n, [&](int reader) {
    if (const std::optional<DType> to = converted_to(kernel.body[reader]))
      return is_narrow(*to) || (is_integer(*to) && bit_size(*to) <= 16);
    const auto is_applied = [&](ir::ScalarOp op) { return applies(kernel.body[reader], op); };
    return std::ranges::any_of(std::array{Round, Add, Min, Max}, is_applied) &&
           only_becomes_codes(kernel, reader);
  });
}

std::optional<float> reciprocal_scale(const plan::Kernel& kernel, int n) {
  const std::optional<double> scale = literal_operand(kernel, n, ir::ScalarOp::Div);
  if (!scale || !(*scale > 0x1p-100 && *scale < 0x1p100) ||
      kernel.body[n].as<Instruction::Apply>()->as_written || !quantizes(kernel) ||
      !only_becomes_codes(kernel, n) || !is_inexact(kernel, n))
    return std::nullopt;
  return static_cast<float>(1 / *scale);
}

bool is_redundant_relu(const plan::Kernel& kernel, int n) {
  const auto is_uint8 = [&](int code) { return converted_to(kernel.body[code]) == DType::U8; };
  const auto rounds_to_uint8 = [&](int rounded) {
    return applies(kernel.body[rounded], ir::ScalarOp::Round) &&
           all_readers(kernel, rounded, is_uint8);
  };
  return applies(kernel.body[n], ir::ScalarOp::Relu) && all_readers(kernel, n, [&](int scaled) {
           return reciprocal_scale(kernel, scaled) && all_readers(kernel, scaled, rounds_to_uint8);
         });
}

std::optional<Rounding> as_rounding(const plan::Kernel& kernel, int n) {
  Rounding found;
  int rounded = n;
  if (const std::optional<double> shift = literal_operand(kernel, n, ir::ScalarOp::Add)) {
    if (std::abs(*shift) > 256 || *shift != std::floor(*shift)) return std::nullopt;
    found.zero_point = static_cast<float>(*shift);
    rounded = kernel.body[n].args[0];
  }
  const auto makes_byte = [&](int reader) {
    return is_byte_integer(converted_to(kernel.body[reader]).value_or(DType::F32));
  };
  if (!applies(kernel.body[rounded], ir::ScalarOp::Round) || !all_readers(kernel, n, makes_byte))
    return std::nullopt;
  found.value = kernel.body[rounded].args[0];
  return found;
}

std::optional<int> widened_byte(const plan::Kernel& kernel, int n) {
  if (converted_to(kernel.body[n]) != DType::F32) return std::nullopt;
  const int integer = kernel.body[n].args[0];
  return is_byte_integer(kernel.body[integer].type) ? std::optional(integer) : std::nullopt;
}

std::optional<CodePacking> code_packing(const plan::Kernel& kernel, int n, DType type) {
  int value = kernel.body[n].args[0];
  if (converted_to(kernel.body[value]) == type) value = kernel.body[value].args[0];
  if (kernel.body[value].type != DType::F32) return std::nullopt;
  if (is_byte_integer(type)) {
    if (!applies(kernel.body[value], ir::ScalarOp::Round))
      return CodePacking{"pack_truncated", value};
    return CodePacking{"pack_rounded", kernel.body[value].args[0]};
  }
  if (type != DType::F8E4M3FN && type != DType::F8E5M2) return std::nullopt;
  const ValueRange range = value_range(type);
  if (literal_operand(kernel, value, ir::ScalarOp::Min) != range.high) return std::nullopt;
  value = kernel.body[value].args[0];
  if (literal_operand(kernel, value, ir::ScalarOp::Max) != range.low) return std::nullopt;
  return CodePacking{"pack_saturated", kernel.body[value].args[0]};
}

}  // namespace plumb::backend::cuda::codegen
