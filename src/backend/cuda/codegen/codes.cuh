#pragma once

#include "codegen/prelude.cuh"

// Between floats and 8-bit codes, without the conversion unit, which takes eight times as long for
// an instruction as an addition does. quantizing.h says where each is used.

// The floats within 2^22 of this are the whole numbers, and their low bits count them.
constexpr float kWholeNumbers = 0x1.8p23f;
constexpr u32 kWholeNumberBits = 0x4b400000u;

// round(x) + zero_point, wherever a byte can tell.
DEVICE float round_and_shift(float x, float zero_point) {
  return (x + kWholeNumbers) + (zero_point - kWholeNumbers);
}

template <class T, int V>
DEVICE float float_at(const Pack<T, V>& values, int l) {
  if constexpr (kSame<T, u8> || kSame<T, i8>) {
    const u32 word = values.words[l / 4] ^ (kSigned<T> ? 0x80808080u : 0);
    return __uint_as_float(__byte_perm(word, kWholeNumberBits, 0x7650 + l % 4)) -
           (kWholeNumbers - lowest<T>());
  } else {
    return values[l];
  }
}

// `two(low, high, above)` gives two codes, with `above` shifted over them.
template <class T, int V, class Two>
DEVICE Pack<T, V> pack_in_twos(const float (&values)[V], Two two) {
  const auto at = [&](int l) { return l < V ? values[l] : 0.0f; };
  Pack<T, V> result;
  LANES(result.kWords) {
    const u32 above = V > 2 ? two(at(4 * l + 2), at(4 * l + 3), 0) : 0;
    result.words[l] = two(at(4 * l), at(4 * l + 1), above);
  }
  return result;
}

// From sm_89 on, the assembler makes one instruction of two conversions and their packing.
template <class Byte, int V>
DEVICE Pack<Byte, V> pack_rounded(const float (&values)[V]) {
  return pack_in_twos<Byte>(values, [](float low, float high, u32 above) {
    return saturate_two<kSigned<Byte>>(__float2int_rn(low), __float2int_rn(high), above);
  });
}

template <class Byte, int V>
DEVICE Pack<Byte, V> pack_truncated(const float (&values)[V]) {
  return pack_in_twos<Byte>(values, [](float low, float high, u32 above) {
    return saturate_two<kSigned<Byte>>(__float2int_rz(low), __float2int_rz(high), above);
  });
}

// To E4M3 or E5M2, with what is too large becoming the largest finite value.
template <class Float8, int V>
DEVICE Pack<Float8, V> pack_saturated(const float (&values)[V]) {
  return pack_in_twos<Float8>(values, [](float low, float high, u32 above) {
#if __CUDA_ARCH__ >= 890
    return above << 16 | floats_to_f8x2<kSame<Float8, f8e5m2>>(low, high);
#else
    constexpr float kLargest = kSame<Float8, f8e5m2> ? 57344 : 448;
    const auto code = [](float x) {
      return u32(Float8::from(min_or_nan(max_or_nan(x, -kLargest), kLargest)));
    };
    return above << 16 | code(high) << 8 | code(low);
#endif
  });
}

// Two runs of eight bytes, as one access and back.
template <class T>
DEVICE Pack<T, 16> join_runs(const Pack<T, 8>& first, const Pack<T, 8>& second) {
  return {{first.words[0], first.words[1], second.words[0], second.words[1]}};
}

template <class T>
DEVICE void split_runs(const Pack<T, 16>& both, Pack<T, 8>& first, Pack<T, 8>& second) {
  LANES(2) first.words[l] = both.words[l], second.words[l] = both.words[2 + l];
}
