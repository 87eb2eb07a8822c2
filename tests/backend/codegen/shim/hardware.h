#pragma once

// Stands in for CUDA's built-ins and for codegen/hardware.cuh.

#include <math.h>
#include <string.h>

#include <utility>

#include "machine.h"

#define DEVICE inline
#define UNROLL
#define __global__
#define __shared__ static
#define __constant__
#define __launch_bounds__(...)
#define threadIdx machine->thread
#define blockIdx machine->block
#define blockDim machine->block_size

static Machine* machine;

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __dmul_rn(double a, double b) { return a * b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline void atomicMin(int* at, int value) { *at = value < *at ? value : *at; }
inline void sincospi(double x, double* sine, double* cosine) { sincos(x * M_PI, sine, cosine); }
inline void sincospif(float x, float* sine, float* cosine) {
  *sine = sin(x * M_PI), *cosine = cos(x * M_PI);
}
inline int __ffs(unsigned x) { return __builtin_ffs(x); }
inline int atomicAdd(int* at, int value) { return (*at += value) - value; }
inline void atomicOr(unsigned* at, unsigned value) { *at |= value; }
inline void __syncthreads() { machine->barrier(); }
inline unsigned __shfl_sync(unsigned, unsigned x, int lane) { return machine->shuffle(x, lane); }

inline float f16_to_float(unsigned short bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                     : exponent == 0 ? ldexpf(fraction, -24)
                                     : ldexpf(fraction + 1024, exponent - 25);
  return bits >> 15 ? -size : size;
}

inline unsigned f16_bits(float x) {
  const unsigned sign = __float_as_uint(x) >> 31 << 15;
  if (x != x) return 0x7fff;
  if (fabsf(x) >= 65520) return sign | 0x7c00;
  const int exponent = fabsf(x) < 0x1p-14f ? -14 : ilogbf(x);
  return sign | (((exponent + 14) << 10) + unsigned(rintf(ldexpf(fabsf(x), 10 - exponent))));
}

inline unsigned bf16_bits(float x) {
  const unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline unsigned floats_to_f16x2(float low, float high) {
  return f16_bits(high) << 16 | f16_bits(low);
}
inline unsigned floats_to_bf16x2(float low, float high) {
  return bf16_bits(high) << 16 | bf16_bits(low);
}
template <unsigned Mask, unsigned Bits>
unsigned mask_and_set(unsigned x) {
  return (x & Mask) | Bits;
}
template <bool Brain>
unsigned fma_pairs(unsigned a, unsigned b, unsigned c) {
  const auto at = [=](int shift) {
    const auto wide = [=](unsigned pair) {
      return Brain ? __uint_as_float(pair >> shift << 16) : f16_to_float(pair >> shift);
    };
    return fmaf(wide(a), wide(b), wide(c));
  };
  return Brain ? floats_to_bf16x2(at(0), at(16)) : floats_to_f16x2(at(0), at(16));
}
inline int __float2int_rz(float x) { return x != x ? 0 : int(fmin(fmax(x, -0x1p31), 0x1p31 - 1)); }
inline int __float2int_rn(float x) { return __float2int_rz(rintf(x)); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
  const unsigned long long bytes = 1ull * high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= unsigned(bytes >> (choice >> 4 * i & 7) * 8 & 255) << 8 * i;
  return result;
}
template <bool Signed>
unsigned saturate_two(int low, int high, unsigned above) {
  constexpr int kLeast = Signed ? -128 : 0;
  const auto byte = [](int x) { return int(fmin(fmax(x, kLeast), kLeast + 255)) & 255; };
  return above << 16 | byte(high) << 8 | byte(low);
}
inline float max_or_nan(float a, float b) { return a > b || a != a ? a : b; }
inline float min_or_nan(float a, float b) { return a < b || a != a ? a : b; }
inline unsigned greatest_of_three(unsigned a, unsigned b, unsigned c) {
  return a > b ? (a > c ? a : c) : (b > c ? b : c);
}
inline float flushed(float x) { return fabsf(x) < 0x1p-126f ? 0 * x : x; }
inline float quick_exp2(float x) { return flushed(exp2f(x)); }
inline float quick_reciprocal(float x) { return flushed(1 / x); }
inline float quick_divide(float a, float b) { return a / b; }
inline void grid_release() {}
inline void grid_wait() { machine->wait(); }

template <class T>
T* dynamic_shared() {
  return static_cast<T*>(machine->shared);
}

template <class... Parameters>
bool call(void (*kernel)(Parameters...), const unsigned long long* arguments, const int* bytes,
          int count) {
  return [&]<size_t... K>(std::index_sequence<K...>) {
    if (count != sizeof...(K) || ((bytes[K] != sizeof(Parameters)) || ...)) return false;
    kernel(*reinterpret_cast<const Parameters*>(arguments + K)...);
    return true;
  }(std::index_sequence_for<Parameters...>());
}
