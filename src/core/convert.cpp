#include "core/convert.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>

#include "core/half_bits.h"
#include "core/narrow.h"

namespace plumb {
namespace {

using namespace half_bits;

// Every pair of types goes through float, double or int64_t, a chunk at a time.
constexpr int64_t kChunk = 512;

template <class From, class To, class F>
[[gnu::always_inline]] inline void map(const void* source, void* target, int64_t count, F f) {
  const auto* __restrict in = static_cast<const From*>(source);
  auto* __restrict out = static_cast<To*>(target);
  for (int64_t i = 0; i < count; ++i) out[i] = f(in[i]);
}

template <class From, class To>
void cast(const void* source, void* target, int64_t count) {
  map<From, To>(source, target, count, [](From x) { return static_cast<To>(x); });
}

#if defined(__x86_64__)
// These two do whole vectors and say how many elements that was. AVX2 implies F16C.
[[gnu::target("avx,f16c")]] int64_t narrow_vectors(const float* in, uint16_t* out, int64_t count) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i),
                     _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT));
  }
  return i;
}

[[gnu::target("avx,f16c")]] int64_t widen_vectors(const uint16_t* in, float* out, int64_t count) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    _mm256_storeu_ps(out + i,
                     _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(in + i))));
  }
  return i;
}
#endif

void narrow(const float* in, DType to, uint16_t* out, int64_t count) {
  if (to == DType::BF16) return map<float, uint16_t>(in, out, count, narrow_to_bf16);
  int64_t done = 0;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) done = narrow_vectors(in, out, count);
#endif
  map<float, uint16_t>(in + done, out + done, count - done, narrow_to_f16);
}

void widen(DType from, const uint16_t* in, float* out, int64_t count) {
  if (from == DType::BF16) return map<uint16_t, float>(in, out, count, widen_bf16);
  int64_t done = 0;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) done = widen_vectors(in, out, count);
#endif
  map<uint16_t, float>(in + done, out + done, count - done, widen_f16);
}

template <class T>
T saturate(double x) {
  using Limits = std::numeric_limits<T>;
  if (x != x) return 0;
  if (x <= static_cast<double>(Limits::min())) return Limits::min();
  if (x >= static_cast<double>(Limits::max())) return Limits::max();
  return static_cast<T>(x);
}

/// As saturate. Left to itself, the compiler would branch on every element.
template <class T>
void quantize(const float* in, void* out, int64_t count) {
  using Four = float __attribute__((vector_size(16)));
  constexpr Four kLowest = Four{} + std::numeric_limits<T>::min();
  constexpr Four kHighest = Four{} + std::numeric_limits<T>::max();
  Four clamped[kChunk / 4];
  clamped[(count - 1) / 4] = Four{};
  std::memcpy(clamped, in, count * sizeof(float));
  for (Four& x : std::span(clamped, (count + 3) / 4)) {
    x = x == x ? x : Four{};  // NOLINT(misc-redundant-expression): false for NaN.
    x = x < kLowest ? kLowest : x;
    x = x > kHighest ? kHighest : x;
  }
  cast<float, T>(clamped, out, count);
}

/// As saturate, to int32_t, whose highest value is no float.
void truncate(const float* in, void* out, int64_t count) {
  constexpr float kLimit = 0x1p31F;
  if (std::count_if(in, in + count, [](float x) { return std::abs(x) < kLimit; }) == count)
    return cast<float, int32_t>(in, out, count);
  map<float, int32_t>(in, out, count, saturate<int32_t>);
}

void from_doubles(const double* in, DType to, void* out, int64_t count) {
  if (to == DType::F64) return cast<double, double>(in, out, count);
  if (to == DType::F32) return cast<double, float>(in, out, count);
  if (to == DType::Bool) return cast<double, bool>(in, out, count);
  if (is_float(to)) {
    float odd[kChunk];
    map<double, float>(in, odd, count, round_to_odd);
    if (is_narrow(to)) return encode_minifloats(odd, to, static_cast<uint8_t*>(out), count);
    return narrow(odd, to, static_cast<uint16_t*>(out), count);
  }
  with_integer_type(to, [&]<class T>(T) { map<double, T>(in, out, count, saturate<T>); });
}

void from_floats(const float* in, DType to, void* out, int64_t count) {
  if (is_half(to)) return narrow(in, to, static_cast<uint16_t*>(out), count);
  if (to == DType::F32) return cast<float, float>(in, out, count);
  if (to == DType::F64) return cast<float, double>(in, out, count);
  if (is_float(to)) return encode_minifloats(in, to, static_cast<uint8_t*>(out), count);
  if (holding_type(to) == DType::I8) return quantize<int8_t>(in, out, count);
  if (holding_type(to) == DType::U8) return quantize<uint8_t>(in, out, count);
  if (to == DType::I32) return truncate(in, out, count);
  const auto fits = [](float x) { return std::abs(x) < 0x1p63F; };
  if (to == DType::I64 && std::all_of(in, in + count, fits))
    return cast<float, int64_t>(in, out, count);
  double wide[kChunk];
  cast<float, double>(in, wide, count);
  from_doubles(wide, to, out, count);
}

/// As round_to_odd, from an integer of up to 64 bits to double.
double odd_double(uint64_t magnitude) {
  if (magnitude >> 53 == 0) return static_cast<double>(magnitude);
  constexpr uint64_t kLow = (1 << 11) - 1;
  return static_cast<double>((magnitude & ~kLow) | ((magnitude & kLow) != 0 ? kLow + 1 : 0));
}

void from_integers(const int64_t* in, bool is_u64, DType to, void* out, int64_t count) {
  if (to == DType::Bool) return cast<int64_t, bool>(in, out, count);
  if (!is_float(to)) {
    return with_integer_type(to, [&]<class T>(T) { cast<int64_t, T>(in, out, count); });
  }
  if (to == DType::F64) {
    return is_u64 ? cast<uint64_t, double>(in, out, count) : cast<int64_t, double>(in, out, count);
  }
  double odd[kChunk];
  map<int64_t, double>(in, odd, count, [&](int64_t x) {
    const auto bits = static_cast<uint64_t>(x);
    return is_u64 || x >= 0 ? odd_double(bits) : -odd_double(0 - bits);
  });
  from_doubles(odd, to, out, count);
}

void convert_chunk(DType from, const void* in, DType to, void* out, int64_t count) {
  if (from == DType::F64) return from_doubles(static_cast<const double*>(in), to, out, count);
  if (from == DType::F32) return from_floats(static_cast<const float*>(in), to, out, count);
  if (is_half(from)) {
    const auto* halves = static_cast<const uint16_t*>(in);
    if (to == DType::F32) return widen(from, halves, static_cast<float*>(out), count);
    float wide[kChunk];
    widen(from, halves, wide, count);
    return from_floats(wide, to, out, count);
  }
  if (is_float(from)) {
    float wide[kChunk];
    decode_minifloats(from, static_cast<const uint8_t*>(in), wide, count);
    return from_floats(wide, to, out, count);
  }
  if (to == DType::F32 && from != DType::Bool) {
    return with_integer_type(from, [&]<class T>(T) { cast<T, float>(in, out, count); });
  }
  int64_t wide[kChunk];
  if (from == DType::Bool) {
    map<uint8_t, int64_t>(in, wide, count, [](uint8_t x) { return x != 0; });
  } else {
    with_integer_type(from, [&]<class T>(T) { cast<T, int64_t>(in, wide, count); });
  }
  from_integers(wide, from == DType::U64, to, out, count);
}

/// Brings bytes into the range of an integer type of fewer than 8 bits.
void fit_sub_bytes(DType type, bool saturates, void* bytes, int64_t count) {
  const auto low = static_cast<int>(value_range(type).low);
  const int mask = (1 << bit_size(type)) - 1;
  with_integer_type(type, [&]<class T>(T) {
    for (T& x : std::span(static_cast<T*>(bytes), count)) {
      const auto value = static_cast<int>(x);  // NOLINT(bugprone-signed-char-misuse): a number
      x = saturates ? std::clamp(value, low, low + mask) : ((value - low) & mask) + low;
    }
  });
}

}  // namespace

void convert(DType from, const void* source, DType to, void* target, int64_t count) {
  const size_t from_bytes = byte_size(from);
  const size_t to_bytes = byte_size(to);
  if (from == to) {
    if (count > 0) std::memcpy(target, source, count * to_bytes);
    return;
  }
  for (int64_t i = 0; i < count; i += kChunk) {
    convert_chunk(from, static_cast<const char*>(source) + i * from_bytes, to,
                  static_cast<char*>(target) + i * to_bytes, std::min(kChunk, count - i));
  }
  if (is_integer(to) && is_narrow(to)) fit_sub_bytes(to, is_float(from), target, count);
}

}  // namespace plumb
