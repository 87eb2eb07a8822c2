// Small windows reduced in registers, with vectors along the columns.

#if defined(PLUMB_SIMD_WINDOWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLUMB_SIMD_WINDOWS_INL_H
#undef PLUMB_SIMD_WINDOWS_INL_H
#else
#define PLUMB_SIMD_WINDOWS_INL_H
#endif

#include <type_traits>

#include "backend/cpu/simd/math-inl.h"
#include "backend/cpu/simd/windows.h"

HWY_BEFORE_NAMESPACE();
namespace plumb::backend::cpu::HWY_NAMESPACE {

/// Elements that lie kStride apart, or `stride` if that is 0. Nothing past the last is touched.
template <int kStride, class D>
HWY_INLINE hn::Vec<D> load_strided(const float* p, int32_t stride) {
  if constexpr (kStride == 1) {
    return LoadU(D(), p);
#if HWY_TARGET == HWY_AVX3
  } else if constexpr (kStride == 2 && MaxLanes(D()) == 16) {
    const __m512i even =
        _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 17, 19, 21, 23, 25, 27, 29, 31);
    return {_mm512_permutex2var_ps(LoadU(D(), p).raw, even, LoadU(D(), p + 15).raw)};
#endif
  } else if constexpr (kStride == 2) {
    return ConcatEven(D(), Reverse2(D(), LoadU(D(), p + Lanes(D()) - 1)), LoadU(D(), p));
  } else {
    const hn::RebindToSigned<D> indices;
    return GatherIndex(D(), p, Mul(Iota(indices, 0), Set(indices, stride)));
  }
}

template <class D>
struct WeightedSum {
  HWY_INLINE WeightedSum() : sum(Zero(D())) {}
  HWY_INLINE void take_in(hn::Vec<D> x, float weight) { sum = MulAdd(x, Set(D(), weight), sum); }
  HWY_INLINE hn::Vec<D> result() const { return sum; }

  hn::Vec<D> sum;
};

/// IEEE 754's, in which NaN wins and -0 is less than 0. Comparing the bits as integers gives that
/// in half the instructions: the positive values are in order, and the negative ones in reverse.
template <class D>
struct Maximum {
  using Signed = hn::RebindToSigned<D>;
  using Unsigned = hn::RebindToUnsigned<D>;

  HWY_INLINE Maximum()
      : positive(BitCast(Signed(), Set(D(), -INFINITY))),
        negative(BitCast(Unsigned(), positive)),
        most_negative(negative) {}
  HWY_INLINE void take_in(hn::Vec<D> x, float) {
    positive = Max(positive, BitCast(Signed(), x));
    negative = Min(negative, BitCast(Unsigned(), x));
    most_negative = Max(most_negative, BitCast(Unsigned(), x));
  }
  HWY_INLINE hn::Vec<D> result() const {
    const auto any_nan = BitCast(D(), most_negative);
    const auto best =
        IfThenElse(Lt(positive, Zero(Signed())), BitCast(Signed(), negative), positive);
    return IfThenElse(IsNaN(any_nan), any_nan, BitCast(D(), best));
  }

  hn::Vec<Signed> positive;
  hn::Vec<Unsigned> negative, most_negative;
};

/// Makes four vectors of results at a time, from wherever they fall in the rows.
template <bool kMaximum, int kStride, class D>
HWY_NOINLINE void reduce_with(const WindowReduction w) {
  constexpr int kTogether = 4;
  const auto lanes = static_cast<int64_t>(Lanes(D()));
  for (int64_t row = 0, col = 0; row < w.extent.rows;) {
    int64_t starts[kTogether];
    float* outs[kTogether];
    std::conditional_t<kMaximum, Maximum<D>, WeightedSum<D>> results[kTogether];
#pragma GCC unroll 4
    for (int v = 0; v < kTogether; ++v) {
      // At the ends vectors overlap, and then write the same values again.
      const int64_t r = HWY_MIN(row, w.extent.rows - 1), c = HWY_MIN(col, w.extent.cols - lanes);
      starts[v] = w.first + r * w.row_stride + c * w.col_stride;
      outs[v] = w.out + r * w.out_stride + c;
      col += lanes;
      if (col >= w.extent.cols) col = 0, ++row;
    }
    if constexpr (!kMaximum) {
      // Terms that are all -0 add up to -0, but no terms to 0.
      PLUMB_EACH(v, kTogether) results[v].sum = Set(D(), w.taps.empty() ? 0.0F : -0.0F);
    }
    for (const WindowReduction::Tap tap : w.taps) {
#pragma GCC unroll 4
      for (int v = 0; v < kTogether; ++v) {
        const auto x = load_strided<kStride, D>(w.x + (starts[v] + tap.offset),
                                                static_cast<int32_t>(w.col_stride));
        results[v].take_in(x, tap.weight);
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kTogether; ++v) StoreU(results[v].result(), D(), outs[v]);
  }
}

template <bool kMaximum, class D>
void reduce_by_stride(const WindowReduction& w) {
  if constexpr (MaxLanes(D()) > 1) {
    if (w.col_stride == 2) return reduce_with<kMaximum, 2, D>(w);
    if (w.col_stride != 1) return reduce_with<kMaximum, 0, D>(w);
  }
  reduce_with<kMaximum, 1, D>(w);
}

template <bool kMaximum>
void reduce_by_width(const WindowReduction& w) {
  if (w.extent.cols >= kLanes) return reduce_by_stride<kMaximum, Floats>(w);
  if (w.extent.cols >= 4) return reduce_by_stride<kMaximum, hn::CappedTag<float, 4>>(w);
  reduce_by_stride<kMaximum, hn::CappedTag<float, 1>>(w);
}

inline void reduce_windows(const WindowReduction& w) {
  w.maximum ? reduce_by_width<true>(w) : reduce_by_width<false>(w);
}

}  // namespace plumb::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
