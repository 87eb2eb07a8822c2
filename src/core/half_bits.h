#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

/// Conversions between float and the halves, free of branches so that loops over them vectorise.
namespace plumb::half_bits {

/// Truncates, and sets the last bit if anything was lost. A later rounding to a type at least two
/// bits narrower then gives what rounding `value` directly would.
inline float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  const double back = nearest;
  uint32_t bits = std::bit_cast<uint32_t>(nearest);
  bits -= std::abs(back) > std::abs(value);
  bits |= back != value;
  return std::bit_cast<float>(bits);
}

inline uint16_t narrow_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = bits + 0x7FFF + ((bits >> 16) & 1);
  return ((bits & 0x7FFFFFFF) > 0x7F800000 ? bits | 0x00400000 : rounded) >> 16;
}

inline float widen_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t narrow_to_f16(float value) {
  constexpr uint32_t kRebias = (127 - 15) << 23;
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  // A float in [0.5, 1) has the spacing of fp16's subnormals, so the addition does the rounding.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::abs(value) + 0.5F) - 0x3F000000;
  const uint32_t normal = (magnitude - kRebias + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  uint32_t half = magnitude < kRebias + (1 << 23) ? subnormal : normal;
  half = magnitude >= 0x47800000 ? 0x7C00 : half;
  half = magnitude > 0x7F800000 ? 0x7E00 : half;
  return half | ((bits >> 16) & 0x8000);
}

inline float widen_f16(uint16_t bits) {
  constexpr uint32_t kRebias = (127 - 15) << 23;
  const uint32_t magnitude = bits & 0x7FFF;
  const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(bits & 0x3FF) * 0x1p-24F);
  uint32_t wide = magnitude < 0x400 ? subnormal : (magnitude << 13) + kRebias;
  wide += magnitude >= 0x7C00 ? kRebias : 0;
  return std::bit_cast<float>(wide | (uint32_t{bits} & 0x8000) << 16);
}

}  // namespace plumb::half_bits
