#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "plumb/export.h"

namespace plumb {

/// The type of a tensor's elements. The order of the enumerators means nothing.
///
/// In memory every element takes whole bytes. Bool takes one, which holds 0 or 1. So do the types
/// of 4 and 2 bits, which only files pack: an integer is held as an int8 or a uint8 of its value,
/// and F4E2M1 in the low bits.
// clang-format off
enum class DType : uint8_t {
  Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64,
  I4, U4, I2, U2, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F8E8M0, F4E2M1,
};
// clang-format on

struct TypeTraits {
  enum class Kind : uint8_t { Bool, Signed, Unsigned, Float };
  DType type;
  Kind kind;
  int bits;
  std::string_view name;
  std::string_view numpy_name;  ///< As NumPy or ml_dtypes has it.
};

/// One row for each DType.
inline constexpr std::array kTypeTraits = [] {
  using enum TypeTraits::Kind;
  return std::to_array<TypeTraits>({
      {DType::Bool, Bool, 8, "bool", "bool"},
      {DType::I8, Signed, 8, "int8", "int8"},
      {DType::I16, Signed, 16, "int16", "int16"},
      {DType::I32, Signed, 32, "int32", "int32"},
      {DType::I64, Signed, 64, "int64", "int64"},
      {DType::U8, Unsigned, 8, "uint8", "uint8"},
      {DType::U16, Unsigned, 16, "uint16", "uint16"},
      {DType::U32, Unsigned, 32, "uint32", "uint32"},
      {DType::U64, Unsigned, 64, "uint64", "uint64"},
      {DType::F16, Float, 16, "fp16", "float16"},
      {DType::BF16, Float, 16, "bf16", "bfloat16"},
      {DType::F32, Float, 32, "fp32", "float32"},
      {DType::F64, Float, 64, "fp64", "float64"},
      {DType::I4, Signed, 4, "int4", "int4"},
      {DType::U4, Unsigned, 4, "uint4", "uint4"},
      {DType::I2, Signed, 2, "int2", "int2"},
      {DType::U2, Unsigned, 2, "uint2", "uint2"},
      {DType::F8E4M3FN, Float, 8, "float8_e4m3fn", "float8_e4m3fn"},
      {DType::F8E4M3FNUZ, Float, 8, "float8_e4m3fnuz", "float8_e4m3fnuz"},
      {DType::F8E5M2, Float, 8, "float8_e5m2", "float8_e5m2"},
      {DType::F8E5M2FNUZ, Float, 8, "float8_e5m2fnuz", "float8_e5m2fnuz"},
      {DType::F8E8M0, Float, 8, "float8_e8m0fnu", "float8_e8m0fnu"},
      {DType::F4E2M1, Float, 4, "float4_e2m1fn", "float4_e2m1fn"},
  });
}();

constexpr const TypeTraits& traits_of(DType type) {
  return kTypeTraits.at(static_cast<size_t>(type));
}

/// The bits that an element takes in a file.
constexpr int bit_size(DType type) { return traits_of(type).bits; }
/// The bytes that an element takes in memory.
PLUMB_API size_t byte_size(DType type);

/// "bool", "int8" to "uint64", "fp16", "bf16", "fp32", "fp64", "int4", "float8_e4m3fn" and so on.
PLUMB_API std::string_view to_string(DType type);

/// Takes to_string's names and NumPy's ("float32", "bfloat16").
PLUMB_API std::optional<DType> parse_dtype(std::string_view name);

constexpr bool is_float(DType type) { return traits_of(type).kind == TypeTraits::Kind::Float; }
constexpr bool is_half(DType type) { return type == DType::F16 || type == DType::BF16; }
constexpr bool is_unsigned(DType type) {
  return traits_of(type).kind == TypeTraits::Kind::Unsigned;
}
constexpr bool is_integer(DType type) {
  return traits_of(type).kind == TypeTraits::Kind::Signed || is_unsigned(type);
}

/// Whether it is a float of 8 bits or fewer, or an integer of fewer than 8. Such types are stored,
/// moved and converted, but there is no arithmetic on them.
constexpr bool is_narrow(DType type) { return bit_size(type) < (is_float(type) ? 16 : 8); }

/// For a narrow type, the ordinary one that holds all of its values. Any other type is its own.
constexpr DType holding_type(DType type) {
  if (!is_narrow(type)) return type;
  return is_float(type) ? DType::F32 : is_unsigned(type) ? DType::U8 : DType::I8;
}

/// The DType of a built-in arithmetic type.
template <class T>
  requires std::is_arithmetic_v<T>
constexpr DType dtype_of() {
  static_assert(sizeof(T) <= 8);
  constexpr DType kFound = [] {
    using Kind = TypeTraits::Kind;
    const Kind kind = std::is_same_v<T, bool>       ? Kind::Bool
                      : std::is_floating_point_v<T> ? Kind::Float
                      : std::is_signed_v<T>         ? Kind::Signed
                                                    : Kind::Unsigned;
    const TypeTraits* row = kTypeTraits.data();
    while (row->kind != kind || row->bits != int{8 * sizeof(T)}) ++row;
    return row->type;
  }();
  return kFound;
}

}  // namespace plumb
