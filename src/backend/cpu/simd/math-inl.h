// Float functions on vectors, within a few units in the last place over the whole range. The
// coefficients minimise the largest relative error, which is below 1e-8 before rounding.

#if defined(PLUMB_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLUMB_SIMD_MATH_INL_H
#undef PLUMB_SIMD_MATH_INL_H
#else
#define PLUMB_SIMD_MATH_INL_H
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace plumb::backend::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Integers = hn::RebindToSigned<Floats>;
using Vec = hn::Vec<Floats>;
inline constexpr int64_t kLanes = hn::MaxLanes(Floats());

HWY_INLINE Vec splat(float x) { return hn::Set(Floats(), x); }
HWY_INLINE Vec load(const float* p) { return hn::LoadU(Floats(), p); }
HWY_INLINE void store(Vec x, float* p) { hn::StoreU(x, Floats(), p); }

// Highway's Min and Max treat NaN differently on each target; in these it wins.
HWY_INLINE Vec relu(Vec x) { return IfThenZeroElse(Lt(x, splat(0)), x); }
HWY_INLINE Vec minimum(Vec a, Vec b) { return IfThenElse(Or(Lt(a, b), IsNaN(a)), a, b); }
HWY_INLINE Vec maximum(Vec a, Vec b) { return IfThenElse(Or(Gt(a, b), IsNaN(a)), a, b); }
HWY_INLINE Vec at_most(Vec x, float most) { return IfThenElse(Gt(x, splat(most)), splat(most), x); }

/// Coefficients go from the constant upwards.
template <class... Rest>
HWY_INLINE Vec polynomial(Vec x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

HWY_INLINE Vec power_of_two(hn::Vec<Integers> n) {
  return BitCast(Floats(), hn::ShiftLeft<23>(Add(n, hn::Set(Integers(), 127))));
}

/// exp(x + low) for a sum in [-104, 89], where `low` is small and too fine to be added to x.
HWY_INLINE Vec exp_in_range(Vec x, Vec low, Vec sum) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  const Vec shifted = MulAdd(sum, splat(1.44269504F), splat(kRounder));
  const Vec n = Sub(shifted, splat(kRounder));
  // The first part of ln 2 is short enough for its product with n to be exact.
  const Vec r = Add(NegMulAdd(n, splat(0.693359375F), x), MulAdd(n, splat(2.12194440e-4F), low));
  const Vec y = polynomial(r, 1.0F, 1.0F, 0.49999994F, 0.166665152F, 0.041668456F, 0.00836941041F,
                           0.00138131611F);
  // Two factors, since 2^n itself may be out of range.
  const auto whole = Sub(BitCast(Integers(), shifted), BitCast(Integers(), splat(kRounder)));
  const auto half = hn::ShiftRight<1>(whole);
  return Mul(Mul(y, power_of_two(half)), power_of_two(Sub(whole, half)));
}

HWY_INLINE Vec exp(Vec x) {
  // Masked scores take this path in bulk, and real underflow is slow on some processors.
  const auto vanishes = Lt(x, splat(-104));
  const Vec safe = IfThenZeroElse(vanishes, at_most(x, 89));
  return IfThenZeroElse(vanishes, exp_in_range(safe, splat(0), safe));
}

/// The normal distribution's mass beyond t >= 0.
HWY_INLINE Vec normal_tail(Vec t) {
  const auto vanishes = Gt(t, splat(14.4F));
  t = IfThenZeroElse(vanishes, t);
  // The square of twelve bits is exact, so exp's argument carries no rounding error.
  const Vec head = And(t, BitCast(Floats(), hn::Set(Integers(), ~0xFFF)));
  const Vec high = Mul(Mul(head, splat(-0.5F)), head);
  const Vec low = Mul(Mul(Sub(t, head), splat(-0.5F)), Add(t, head));
  const Vec p = polynomial(t, 0.5F, 0.43759504F, 0.182690188F, 0.0404418297F, 0.00408560364F);
  const Vec q =
      polynomial(t, 1.0F, 1.67307496F, 1.20029712F, 0.468025088F, 0.101379208F, 0.0102409674F);
  return IfThenZeroElse(vanishes, Mul(exp_in_range(high, low, Add(high, low)), Div(p, q)));
}

HWY_INLINE Vec gelu(Vec x) {
  const Vec tail = normal_tail(Abs(x));
  return Mul(x, IfThenElse(Lt(x, splat(0)), tail, Sub(splat(1), tail)));
}

HWY_INLINE Vec erf(Vec x) {
  const Vec near =
      Mul(x, polynomial(Mul(x, x), 1.12837923F, -0.376126289F, 0.112836175F, -0.0268549155F,
                        0.00519016245F, -0.000802481838F, 7.89869373e-05F));
  const Vec tail = normal_tail(Mul(at_most(Abs(x), 5), splat(1.41421356F)));
  return IfThenElse(Lt(Abs(x), splat(1)), near, CopySign(NegMulAdd(splat(2), tail, splat(1)), x));
}

HWY_INLINE Vec tanh(Vec x) {
  const Vec near = Mul(x, polynomial(Mul(x, x), 1.0F, -0.333332807F, 0.133314416F, -0.0537397154F,
                                     0.0206390861F, -0.0057049864F));
  const Vec twice = Mul(at_most(Abs(x), 10), splat(2));
  const Vec far = Sub(splat(1), Div(splat(2), Add(exp_in_range(twice, splat(0), twice), splat(1))));
  return IfThenElse(Lt(Abs(x), splat(0.625F)), near, CopySign(far, x));
}

HWY_INLINE Vec sigmoid(Vec x) {
  const Vec small = exp(Neg(Abs(x)));
  return Div(IfThenElse(Lt(x, splat(0)), small, splat(1)), Add(small, splat(1)));
}

HWY_INLINE Vec silu(Vec x) { return Mul(x, sigmoid(x)); }

/// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel where x is negative.
HWY_INLINE Vec gelu_tanh(Vec x) {
  return Mul(x, sigmoid(Mul(x, polynomial(Mul(x, x), 1.59576912F, 0.0713548163F))));
}

/// max(x, 0) + log1p(e) for e = exp(-|x|), and log1p(e) = 2 atanh(e / (2 + e)) by its series.
HWY_INLINE Vec softplus(Vec x) {
  const Vec e = exp(Neg(Abs(x)));
  const Vec twice = Div(e, MulAdd(e, splat(0.5F), splat(1)));
  const Vec series = polynomial(Mul(Mul(twice, twice), splat(0.25F)), 1.0F, 1.0F / 3, 1.0F / 5,
                                1.0F / 7, 1.0F / 9, 1.0F / 11, 1.0F / 13);
  return MulAdd(twice, series, relu(x));
}

}  // namespace plumb::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
