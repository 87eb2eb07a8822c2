#pragma once

#include <optional>

#include "plan/kernel/kernel.h"

/// The chains of instructions that turn floats into 8-bit codes and back. Written out one by one,
/// they take several times as long as the product whose epilogue they are. codes.cuh has the short
/// forms, and these functions say where each applies. `n` is a position in the kernel's body.
namespace plumb::backend::cuda::codegen {

constexpr bool is_byte_integer(DType type) { return type == DType::U8 || type == DType::I8; }

/// Whether the kernel converts floats to codes of 8 bits or fewer.
bool quantizes(const plan::Kernel& kernel);

/// Whether the instruction's value is only rounded, shifted and clamped, and then converted to a
/// narrow type or to an integer of at most 16 bits.
bool only_becomes_codes(const plan::Kernel& kernel, int n);

/// If n divides by a literal scale a value that has a rounding error anyway, and only becomes
/// codes, the reciprocal of that scale. This alone among the short forms can change a code.
std::optional<float> reciprocal_scale(const plan::Kernel& kernel, int n);

/// Whether n is a Relu that the saturation of a uint8 code does again.
bool is_redundant_relu(const plan::Kernel& kernel, int n);

/// round(value) + zero_point, which is only converted to int8 or uint8.
struct Rounding {
  int value = 0;
  std::optional<float> zero_point;
};
std::optional<Rounding> as_rounding(const plan::Kernel& kernel, int n);

/// If n converts an int8 or a uint8 to fp32, the position of that integer.
std::optional<int> widened_byte(const plan::Kernel& kernel, int n);

/// The function of codes.cuh that packs the operand of n as codes of `type`, and the floats
/// that it takes. Nothing if there is none.
struct CodePacking {
  const char* function;
  int value = 0;
};
std::optional<CodePacking> code_packing(const plan::Kernel& kernel, int n, DType type);

}  // namespace plumb::backend::cuda::codegen
