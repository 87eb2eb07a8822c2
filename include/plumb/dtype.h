#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "plumb/export.h"

namespace plumb {

/// The type of a tensor's elements. Bool takes one byte, which holds 0 or 1.
enum class DType : uint8_t { Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64 };

PLUMB_API size_t byte_size(DType type);

/// "bool", "int8" to "uint64", "fp16", "bf16", "fp32" or "fp64".
PLUMB_API std::string_view to_string(DType type);

/// Takes to_string's names and NumPy's ("float32", "bfloat16").
PLUMB_API std::optional<DType> parse_dtype(std::string_view name);

constexpr bool is_float(DType type) { return type >= DType::F16; }
constexpr bool is_half(DType type) { return type == DType::F16 || type == DType::BF16; }
constexpr bool is_integer(DType type) { return type >= DType::I8 && type <= DType::U64; }
constexpr bool is_unsigned(DType type) { return type >= DType::U8 && type <= DType::U64; }

/// The DType of a built-in arithmetic type.
template <class T>
  requires std::is_arithmetic_v<T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::Bool;
  } else if constexpr (std::is_floating_point_v<T>) {
    static_assert(sizeof(T) <= 8);
    return sizeof(T) == 4 ? DType::F32 : DType::F64;
  } else {
    const DType narrowest = std::is_signed_v<T> ? DType::I8 : DType::U8;
    return static_cast<DType>(static_cast<int>(narrowest) + __builtin_ctz(sizeof(T)));
  }
}

}  // namespace plumb
