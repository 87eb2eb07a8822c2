// GELU from a polynomial for each of 32 stretches of |x|. AVX-512 looks a coefficient up in one
// instruction, which makes this twice as fast as the formula.

#if defined(PLUMB_SIMD_GELU_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLUMB_SIMD_GELU_INL_H
#undef PLUMB_SIMD_GELU_INL_H
#else
#define PLUMB_SIMD_GELU_INL_H
#endif

#include <numbers>

#include "backend/cpu/simd/math-inl.h"
#include "backend/cpu/simd/simd.h"

HWY_BEFORE_NAMESPACE();
namespace plumb::backend::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3
/// The normal distribution's mass beyond t. Stretch i has its middle at t = i * kStretch.
class TailTable {
 public:
  static constexpr int kStretches = 2 * kLanes;
  static constexpr int kTerms = 7;
  static constexpr float kStretch = 0.1875F;
  static constexpr float kEnd = 5.9F;

  TailTable() {
    for (int i = 0; i < kStretches; ++i) fit(i);
  }

  /// For t in [0, kEnd].
  HWY_INLINE Vec operator()(Vec t) const {
    const Vec shifted = MulAdd(t, splat(1 / kStretch), splat(kRounder));
    const Vec offset = NegMulAdd(Sub(shifted, splat(kRounder)), splat(kStretch), t);
    const auto term = [&](int k) HWY_ATTR {
      return Vec{_mm512_permutex2var_ps(load(terms_[k]).raw, BitCast(Integers(), shifted).raw,
                                        load(terms_[k] + kLanes).raw)};
    };
    Vec sum = term(kTerms - 1);
    PLUMB_EACH(k, kTerms - 1) sum = MulAdd(sum, offset, term(kTerms - 2 - k));
    return sum;
  }

 private:
  /// Interpolates at Chebyshev's points: Newton's divided differences, which are then multiplied
  /// out.
  void fit(int stretch) {
    double at[kTerms], c[kTerms];
    for (int k = 0; k < kTerms; ++k) {
      at[k] = kStretch / 2 * std::cos(std::numbers::pi * (k + 0.5) / kTerms);
      c[k] = std::erfc((stretch * double{kStretch} + at[k]) / std::numbers::sqrt2) / 2;
    }
    for (int order = 1; order < kTerms; ++order) {
      for (int k = kTerms - 1; k >= order; --k) c[k] = (c[k] - c[k - 1]) / (at[k] - at[k - order]);
    }
    for (int order = kTerms - 2; order >= 0; --order) {
      for (int k = order; k + 1 < kTerms; ++k) c[k] -= at[order] * c[k + 1];
    }
    for (int k = 0; k < kTerms; ++k) terms_[k][stretch] = static_cast<float>(c[k]);
  }

  alignas(64) float terms_[kTerms][kStretches];
};

/// Far below 0, where the table ends, the formula gives the result.
inline HWY_NOINLINE Vec with_far_gelu(Vec x, Vec near) {
  return IfThenElse(Lt(x, splat(-TailTable::kEnd)), gelu(x), near);
}

template <int kCount>
HWY_INLINE void gelu_in_place(const TailTable& tail, Vec (&x)[kCount]) {
  Vec y[kCount];
  Vec least = splat(0);
  PLUMB_EACH(v, kCount) {
    const Vec t = at_most(Abs(x[v]), splat(TailTable::kEnd));
    y[v] = NegMulAdd(t, tail(t), relu(x[v]));
    least = Min(x[v], least);  // In this order it passes over a NaN.
  }
  if (HWY_UNLIKELY(!AllFalse(Floats(), Lt(least, splat(-TailTable::kEnd))))) {
    PLUMB_EACH(v, kCount) y[v] = with_far_gelu(x[v], y[v]);
  }
  PLUMB_EACH(v, kCount) x[v] = y[v];
}

inline void gelu_by_table(const Plane* in, void* out, int64_t stride, Extent extent) {
  constexpr int kVectors = 4;
  static const TailTable kTail;
  for (int64_t r = 0; r < extent.rows; ++r) {
    const auto* from = in->row<float>(r);
    float* to = static_cast<float*>(out) + r * stride;
    int64_t c = 0;
    for (; c + kVectors * kLanes <= extent.cols; c += kVectors * kLanes) {
      Vec x[kVectors];
      PLUMB_EACH(v, kVectors) x[v] = load(from + c + v * kLanes);
      gelu_in_place(kTail, x);
      PLUMB_EACH(v, kVectors) store(x[v], to + c + v * kLanes);
    }
    for (; c < extent.cols; c += kLanes) {
      const int64_t count = std::min(extent.cols - c, kLanes);
      Vec x[] = {load_some(from + c, count, 0)};
      gelu_in_place(kTail, x);
      store_some(x[0], to + c, count);
    }
  }
}
#endif

}  // namespace plumb::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
