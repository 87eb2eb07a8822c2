// Float functions on vectors, within a few units in the last place over the whole range. The
// coefficients minimise the largest relative error, which is below 1e-8 before rounding.

#if defined(PLUMB_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLUMB_SIMD_MATH_INL_H
#undef PLUMB_SIMD_MATH_INL_H
#else
#define PLUMB_SIMD_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>

// A tile of vectors stays in registers only if every loop over it is unrolled.
#undef PLUMB_EACH
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `i`.
#define PLUMB_EACH(i, count) _Pragma("GCC unroll 24") for (int i = 0; i < (count); ++i)

HWY_BEFORE_NAMESPACE();
namespace plumb::backend::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Integers = hn::RebindToSigned<Floats>;
using Vec = hn::Vec<Floats>;
inline constexpr int64_t kLanes = hn::MaxLanes(Floats());
/// Few processors are left to these instruction sets, so their loops are kept quick to compile.
inline constexpr bool kIsFallback =
    HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128 || HWY_TARGET == HWY_SSE4;

HWY_INLINE Vec splat(float x) { return hn::Set(Floats(), x); }
HWY_INLINE Vec load(const float* p) { return hn::LoadU(Floats(), p); }
HWY_INLINE void store(Vec x, float* p) { hn::StoreU(x, Floats(), p); }

// These touch only the first `count` elements, which are no more than kLanes.
#if HWY_TARGET == HWY_AVX3
HWY_INLINE Vec load_some(const float* p, int64_t count, float filler) {
  const auto mask = FirstN(Floats(), count);
  return IfThenElse(mask, MaskedLoad(mask, Floats(), p), splat(filler));
}
HWY_INLINE void store_some(Vec x, float* p, int64_t count) {
  BlendedStore(x, FirstN(Floats(), count), Floats(), p);
}
#else
inline HWY_NOINLINE Vec load_some(const float* p, int64_t count, float filler) {
  float lanes[kLanes];
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? p[i] : filler;
  return load(lanes);
}
inline HWY_NOINLINE void store_some(Vec x, float* p, int64_t count) {
  float lanes[kLanes];
  store(x, lanes);
  for (int64_t i = 0; i < kLanes; ++i) {
    if (i < count) p[i] = lanes[i];
  }
}
#endif

// Highway's Min and Max treat NaN differently on each target. Here a NaN in x stays.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
HWY_INLINE Vec at_least(Vec x, Vec bound) { return Max(bound, x); }
HWY_INLINE Vec at_most(Vec x, Vec bound) { return Min(bound, x); }
#else
HWY_INLINE Vec at_least(Vec x, Vec bound) { return IfThenElse(Lt(x, bound), bound, x); }
HWY_INLINE Vec at_most(Vec x, Vec bound) { return IfThenElse(Gt(x, bound), bound, x); }
#endif
HWY_INLINE Vec relu(Vec x) { return at_least(x, splat(0)); }
HWY_INLINE Vec minimum(Vec a, Vec b) { return IfThenElse(Eq(b, b), at_most(a, b), b); }
HWY_INLINE Vec maximum(Vec a, Vec b) { return IfThenElse(Eq(b, b), at_least(a, b), b); }

HWY_INLINE float sum_of(Vec x) { return GetLane(SumOfLanes(Floats(), x)); }

/// Coefficients go from the constant upwards.
template <class... Rest>
HWY_INLINE Vec polynomial(Vec x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

/// Adding it leaves the nearest integer in the low bits.
inline constexpr float kRounder = 0x1.8p23F;

/// exp(x) = significand * 2^exponent, where only the exponent's low nine bits count.
struct Exponential {
  Vec significand;
  hn::Vec<Integers> exponent;

#if HWY_TARGET == HWY_AVX3
  /// For any exponent, and with one rounding even if the result is subnormal.
  HWY_INLINE Vec value_where(hn::Mask<Floats> mask) const {
    const Vec n = Sub(BitCast(Floats(), exponent), splat(kRounder));
    return Vec{_mm512_maskz_scalef_ps(mask.raw, significand.raw, n.raw)};
  }
#endif
};

/// Of x = high + low, where `high` may be exact though x is not.
template <class... Low>
HWY_INLINE Exponential exponential(Vec x, Vec high, Low... low) {
  const Vec shifted = MulAdd(x, splat(1.44269504F), splat(kRounder));
  const Vec n = Sub(shifted, splat(kRounder));
  // The first part of ln 2 is short enough for its product with n to be exact.
  Vec r = NegMulAdd(n, splat(0.693359375F), high);
  ((r = Add(r, low)), ...);
  r = MulAdd(n, splat(2.12194440e-4F), r);
  return {polynomial(r, 1.0F, 1.0F, 0.49999994F, 0.166665152F, 0.041668456F, 0.00836941041F,
                     0.00138131611F),
          BitCast(Integers(), shifted)};
}

/// 2^n for an n in the low bits, from -126 up to 128, which gives infinity.
HWY_INLINE Vec power_of_two(hn::Vec<Integers> n) {
  return BitCast(Floats(), hn::ShiftLeft<23>(Add(n, hn::Set(Integers(), 127))));
}

#if HWY_TARGET == HWY_AVX3
/// True of a NaN.
HWY_INLINE hn::Mask<Floats> not_below(Vec x, float bound) {
  return {_mm512_cmp_ps_mask(x.raw, splat(bound).raw, _CMP_NLT_UQ)};
}

HWY_INLINE Vec exp(Vec x) {
  const Vec safe = at_most(x, splat(89));
  return exponential(safe, safe).value_where(not_below(x, -104));
}

HWY_INLINE Vec exp_of_term(Vec x) { return exponential(x, x).value_where(not_below(x, -87)); }
#else
HWY_INLINE Vec exp(Vec x) {
  // Masked scores take this path in bulk, and real underflow is slow on some processors.
  const auto vanishes = Lt(x, splat(-104));
  x = IfThenZeroElse(vanishes, at_most(x, splat(89)));
  const auto [significand, exponent] = exponential(x, x);
  // Two factors, since the whole power may be out of range.
  const auto half = hn::ShiftRight<1>(exponent);
  const Vec y = Mul(Mul(significand, power_of_two(half)), power_of_two(Sub(exponent, half)));
  return IfThenZeroElse(vanishes, y);
}

/// exp(x) for x below 88, but 0 where that is subnormal: for terms of a sum that holds a 1.
HWY_INLINE Vec exp_of_term(Vec x) {
  const auto [significand, exponent] = exponential(x, x);
  return Mul(IfThenZeroElse(Lt(x, splat(-87)), significand),
             IfThenZeroElse(Lt(x, splat(-87)), power_of_two(exponent)));
}
#endif

/// The normal distribution's mass beyond t >= 0, but 0 where that is subnormal.
HWY_INLINE Vec normal_tail(Vec t) {
  const auto vanishes = Gt(t, splat(12.94F));
  t = at_most(t, splat(12.94F));
  // An error in the exponent would be magnified, so the square is kept in two parts.
  const Vec half = Mul(t, splat(-0.5F));
  const Vec square = Mul(half, t);
#if HWY_NATIVE_FMA
  const auto [significand, exponent] = exponential(square, square, MulSub(half, t, square));
#else
  const Vec head = And(t, BitCast(Floats(), hn::Set(Integers(), ~0xFFF)));
  const auto [significand, exponent] =
      exponential(square, Mul(Mul(head, splat(-0.5F)), head),
                  Mul(Mul(Sub(t, head), splat(-0.5F)), Add(t, head)));
#endif
  const Vec p = polynomial(t, 0.5F, 0.43759504F, 0.182690188F, 0.0404418297F, 0.00408560364F);
  const Vec q =
      polynomial(t, 1.0F, 1.67307496F, 1.20029712F, 0.468025088F, 0.101379208F, 0.0102409674F);
  return Mul(significand, Mul(Div(p, q), IfThenZeroElse(vanishes, power_of_two(exponent))));
}

HWY_INLINE Vec gelu(Vec x) {
  const Vec tail = normal_tail(Abs(x));
  return Mul(x, IfThenElse(Lt(x, splat(0)), tail, Sub(splat(1), tail)));
}

HWY_INLINE Vec erf(Vec x) {
  const Vec near =
      Mul(x, polynomial(Mul(x, x), 1.12837923F, -0.376126289F, 0.112836175F, -0.0268549155F,
                        0.00519016245F, -0.000802481838F, 7.89869373e-05F));
  const Vec tail = normal_tail(Mul(Abs(x), splat(1.41421356F)));
  return IfThenElse(Lt(Abs(x), splat(1)), near, CopySign(NegMulAdd(splat(2), tail, splat(1)), x));
}

HWY_INLINE Vec tanh(Vec x) {
  const Vec near = Mul(x, polynomial(Mul(x, x), 1.0F, -0.333332807F, 0.133314416F, -0.0537397154F,
                                     0.0206390861F, -0.0057049864F));
  const Vec twice = Mul(at_most(Abs(x), splat(10)), splat(2));
  const Vec far = Sub(splat(1), Div(splat(2), Add(exp_of_term(twice), splat(1))));
  return IfThenElse(Lt(Abs(x), splat(0.625F)), near, CopySign(far, x));
}

/// 1 + exp(-x), which is infinite from where its inverse is subnormal.
HWY_INLINE Vec logistic_divisor(Vec x) {
  const Vec safe = at_most(at_least(Neg(x), splat(-30)), splat(89));
  const auto [significand, exponent] = exponential(safe, safe);
  return MulAdd(significand, power_of_two(exponent), splat(1));
}

HWY_INLINE Vec sigmoid(Vec x) { return Div(splat(1), logistic_divisor(x)); }
HWY_INLINE Vec silu(Vec x) { return Div(x, logistic_divisor(x)); }

/// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel where x is negative.
HWY_INLINE Vec gelu_tanh(Vec x) {
  return Div(x, logistic_divisor(Mul(x, polynomial(Mul(x, x), 1.59576912F, 0.0713548163F))));
}

/// log((1 + s) / (1 - s)) for |s| <= 1/3, given 2s.
HWY_INLINE Vec log_ratio(Vec twice) {
  const Vec s2 = Mul(Mul(twice, twice), splat(0.25F));
  const Vec series = polynomial(s2, 1.0F / 3, 1.0F / 5, 1.0F / 7, 1.0F / 9, 1.0F / 11, 1.0F / 13);
  return MulAdd(Mul(twice, s2), series, twice);
}

/// x = m * 2^n with m within a factor of sqrt(2) of 1.
HWY_INLINE Vec log(Vec x) {
  const auto tiny = Lt(x, splat(0x1p-126F));
  const auto bits = BitCast(Integers(), Mul(x, IfThenElse(tiny, splat(0x1p23F), splat(1))));
  const auto whole = hn::ShiftRight<23>(Sub(bits, BitCast(Integers(), splat(0.70710678F))));
  const Vec m = BitCast(Floats(), Sub(bits, hn::ShiftLeft<23>(whole)));
  const Vec n = Sub(ConvertTo(Floats(), whole), IfThenElseZero(tiny, splat(23)));
  const Vec rest = log_ratio(Div(Sub(m, splat(1)), MulAdd(m, splat(0.5F), splat(0.5F))));
  const Vec y = MulAdd(n, splat(0.693359375F), NegMulAdd(n, splat(2.12194440e-4F), rest));
  const Vec special =
      IfThenElse(Eq(x, splat(0)), splat(-INFINITY), IfThenElse(Gt(x, splat(0)), x, splat(NAN)));
  return IfThenElse(And(Gt(x, splat(0)), Lt(x, splat(INFINITY))), y, special);
}

HWY_INLINE Vec expm1(Vec x) {
  const Vec series = polynomial(x, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720,
                                1.0F / 5040, 1.0F / 40320, 1.0F / 362880);
  return IfThenElse(Lt(Abs(x), splat(0.7F)), CopySign(MulAdd(Mul(x, x), series, x), x),
                    Sub(exp(x), splat(1)));
}

/// max(x, 0) + log(1 + e) for e = exp(-|x|).
HWY_INLINE Vec softplus(Vec x) {
  const Vec e = exp(Neg(Abs(x)));
  return Add(relu(x), log_ratio(Div(e, MulAdd(e, splat(0.5F), splat(1)))));
}

}  // namespace plumb::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
