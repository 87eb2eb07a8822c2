// A tile of fp32 sums in registers, and how it is finished.

#if defined(PLUMB_SIMD_SUMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLUMB_SIMD_SUMS_INL_H
#undef PLUMB_SIMD_SUMS_INL_H
#else
#define PLUMB_SIMD_SUMS_INL_H
#endif

#include "backend/cpu/simd/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plumb::backend::cpu::HWY_NAMESPACE {

/// With nearly every register taken, GCC otherwise moves sums about and spills some, which costs a
/// third of the speed. Naming the instruction keeps each sum where it is.
HWY_INLINE void add_product(Vec& sum, Vec a, Vec b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !HWY_COMPILER_CLANG
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = MulAdd(a, b, sum);
#endif
}

/// The same on Arm, whose instruction takes the factor from a lane and so needs no broadcast.
HWY_INLINE void add_multiple(Vec& sum, float factor, Vec x) {
#if HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON && !HWY_COMPILER_CLANG
  asm volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum.raw) : "w"(x.raw), "w"(factor));
#else
  add_product(sum, splat(factor), x);
#endif
}

/// AVX-512's vectors are long enough for many layers to end inside one, and its masks cost nothing.
inline constexpr bool kMasksTails = HWY_TARGET == HWY_AVX3;

/// The last vector of a row of sums.
struct Tail {
#if HWY_TARGET == HWY_AVX3
  HWY_INLINE explicit Tail(int64_t cols) : mask(FirstN(Floats(), std::min(cols, kLanes))) {}
  HWY_INLINE Vec read(const float* p) const { return MaskedLoad(mask, Floats(), p); }
  HWY_INLINE void write(Vec x, float* p) const { BlendedStore(x, mask, Floats(), p); }
  hn::Mask<Floats> mask;
#else
  HWY_INLINE explicit Tail(int64_t) {}
  HWY_INLINE static Vec read(const float* p) { return load(p); }
  HWY_INLINE static void write(Vec x, float* p) { store(x, p); }
#endif
};

HWY_INLINE Vec gated(const Ramp& ramp, Vec x) {
  const Vec line = Add(Mul(x, splat(ramp.scale)), splat(ramp.shift));
  return Mul(x, at_most(at_least(line, splat(ramp.low)), splat(ramp.high)));
}

template <int kRows, int kVectors>
struct Sums {
  HWY_INLINE Sums() { PLUMB_EACH(r, kRows) PLUMB_EACH(v, kVectors) at[r][v] = splat(0); }

  /// Only the first `rows` rows are wanted.
  HWY_INLINE void finish(const Finish& how, int64_t row, int64_t col, int64_t rows = kRows) {
    const Tail tail(how.cols - col - (kVectors - 1) * kLanes);
    PLUMB_EACH(i, Finish::kAddends) {
      const Rows addend = how.addends[i];
      if (addend.data == nullptr) continue;
      const float* first = addend.data + row * addend.stride + col;
      PLUMB_EACH(r, kRows) PLUMB_EACH(v, kVectors) {
        const float* place = first + r * addend.stride + v * kLanes;
        if (HWY_UNLIKELY(r >= rows)) break;
        at[r][v] = Add(at[r][v], v + 1 < kVectors ? load(place) : tail.read(place));
      }
    }
    const int64_t stride = how.stride;
    float* out = how.out + row * stride + col;
    if (how.ramp.form == Ramp::Form::Clamp) {
      const Vec low = splat(how.ramp.low);
      const Vec high = splat(how.ramp.high);
      PLUMB_EACH(r, kRows)
      PLUMB_EACH(v, kVectors) at[r][v] = at_most(at_least(at[r][v], low), high);
    }
    const bool gates = how.ramp.form == Ramp::Form::Gated;
    if (kMasksTails && gates) {
      PLUMB_EACH(r, kRows) PLUMB_EACH(v, kVectors) at[r][v] = gated(how.ramp, at[r][v]);
    }
    PLUMB_EACH(r, kRows) {
      if (HWY_UNLIKELY(r >= rows)) break;
      PLUMB_EACH(v, kVectors - 1) store(at[r][v], out + r * stride + v * kLanes);
      tail.write(at[r][kVectors - 1], out + r * stride + (kVectors - 1) * kLanes);
    }
    if (!kMasksTails && gates) gate(how.ramp, out, stride, rows);
  }

  /// With 16 registers, this needs more than the sums leave free.
  static HWY_NOINLINE void gate(const Ramp ramp, float* out, int64_t stride, int64_t rows) {
    for (; rows > 0; --rows, out += stride) {
      PLUMB_EACH(v, kVectors) store(gated(ramp, load(out + v * kLanes)), out + v * kLanes);
    }
  }

  HWY_INLINE void add_outer_product(const float* const* a, int64_t k, int step, const float* b) {
    Vec columns[kVectors];
    PLUMB_EACH(v, kVectors) columns[v] = load(b + v * kLanes);
    PLUMB_EACH(r, kRows) {
      const float x = (a[r] + k)[step];
      PLUMB_EACH(v, kVectors) add_multiple(at[r][v], x, columns[v]);
    }
  }

  Vec at[kRows][kVectors];
};

}  // namespace plumb::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
