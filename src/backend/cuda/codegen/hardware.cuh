#pragma once

// All the PTX that generated kernels use. The host tests put plain C++ in the place of this file.

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

DEVICE float f16_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

#if __CUDA_ARCH__ >= 800
DEVICE unsigned floats_to_f16x2(float low, float high) {
  unsigned bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

DEVICE unsigned floats_to_bf16x2(float low, float high) {
  unsigned bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

// The same of their Relus.
template <bool Brain>
DEVICE unsigned relus_to_pair(float low, float high) {
  unsigned bits;
  if constexpr (Brain) {
    asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  }
  return bits;
}
#else
DEVICE unsigned floats_to_f16x2(float low, float high) {
  unsigned bits;
  asm("{ .reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
      : "=r"(bits)
      : "f"(low), "f"(high));
  return bits;
}

DEVICE unsigned float_to_bf16(float x) {
  const unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

DEVICE unsigned floats_to_bf16x2(float low, float high) {
  return float_to_bf16(high) << 16 | float_to_bf16(low);
}
#endif

// Two integers, saturated to a byte each, with `above` shifted over them.
template <bool Signed>
DEVICE unsigned saturate_two(int low, int high, unsigned above) {
  unsigned bits;
  if constexpr (Signed) {
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %3;" : "=r"(bits) : "r"(high), "r"(low), "r"(above));
  } else {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;" : "=r"(bits) : "r"(high), "r"(low), "r"(above));
  }
  return bits;
}

#if __CUDA_ARCH__ >= 890
template <bool E5M2>
DEVICE unsigned floats_to_f8x2(float low, float high) {
  unsigned short bits;
  if constexpr (E5M2) {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(high), "f"(low));
  }
  return bits;
}

DEVICE float e4m3_to_float(unsigned short bits) {
  unsigned halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(bits));
  return f16_to_float(halves);
}
#endif

#if __CUDA_ARCH__ >= 800
DEVICE float max_or_nan(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

DEVICE float min_or_nan(float a, float b) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}
#else
DEVICE float max_or_nan(float a, float b) { return a != a || b != b ? a + b : fmaxf(a, b); }
DEVICE float min_or_nan(float a, float b) { return a != a || b != b ? a + b : fminf(a, b); }
#endif

DEVICE unsigned greatest_of_three(unsigned a, unsigned b, unsigned c) { return max(max(a, b), c); }

// These three are good to 2 ulp. The first two flush subnormals.
DEVICE float quick_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

DEVICE float quick_reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

DEVICE float quick_divide(float a, float b) {
  float result;
  asm("div.full.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

// x & Mask | Bits in one instruction, where the compiler would take one for each constant.
template <unsigned Mask, unsigned Bits>
DEVICE unsigned mask_and_set(unsigned x) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(x) : "n"(Mask), "n"(Bits));
  return x;
}

// a * b + c, on pairs of fp16 or of bf16.
template <bool Brain>
DEVICE unsigned fma_pairs(unsigned a, unsigned b, unsigned c) {
  if constexpr (Brain) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}

template <class T>
DEVICE T* dynamic_shared() {
  extern __shared__ uint4 dynamic_shared_memory[];
  return reinterpret_cast<T*>(dynamic_shared_memory);
}

// Lets the next launch start, up to its own grid_wait().
DEVICE void grid_release() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits for the launches ahead. The compiler may lift a load through a `const __restrict__` pointer
// above this, so no pointer to what they write may be one.
DEVICE void grid_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
