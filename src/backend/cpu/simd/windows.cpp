#include "backend/cpu/simd/windows.h"

#include <cmath>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/windows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace plumb::backend::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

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
  HWY_INLINE void start(bool has_taps) { sum = Set(D(), has_taps ? -0.0F : 0.0F); }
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

  HWY_INLINE void start(bool) {
    positive = BitCast(Signed(), Set(D(), -INFINITY));
    negative = most_negative = BitCast(Unsigned(), positive);
  }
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
      results[v].start(!w.taps.empty());
      col += lanes;
      if (col >= w.extent.cols) col = 0, ++row;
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
  using Widest = hn::ScalableTag<float>;
  if (w.extent.cols >= static_cast<int64_t>(Lanes(Widest())))
    return reduce_by_stride<kMaximum, Widest>(w);
  if (w.extent.cols >= 4) return reduce_by_stride<kMaximum, hn::CappedTag<float, 4>>(w);
  reduce_by_stride<kMaximum, hn::CappedTag<float, 1>>(w);
}

using Floats = hn::ScalableTag<float>;
using Places = hn::RebindToSigned<Floats>;

/// How to get one vector of columns: from `loads` neighbouring vectors, or if 0, one by one.
struct Shuffle {
  static constexpr int kMostLoads = 4;

  Shuffle() = default;
  HWY_INLINE Shuffle(const ColumnGather& g, int64_t first) : col(first), base(0), loads(0) {
    const auto lanes = static_cast<int32_t>(Lanes(Floats()));
    const auto all = LoadU(Places(), g.col_offsets + col);
    const int32_t least = GetLane(MinOfLanes(Places(), all));
    const int32_t needed = (GetLane(MaxOfLanes(Places(), all)) - least) / lanes + 1;
    base = HWY_MIN(least, g.span - needed * lanes);
    if (base >= 0 && needed <= kMostLoads) loads = needed;
  }

  HWY_INLINE void apply(const float* row, const int32_t* offsets, float* out) const {
    const auto lanes = static_cast<int32_t>(Lanes(Floats()));
    if (loads == 0) {
      for (int64_t c = col; c < col + lanes; ++c)
        hwy::CopyBytes<sizeof(float)>(row + offsets[c], out + c);
      return;
    }
    const auto places = Sub(LoadU(Places(), offsets + col), Set(Places(), base));
    const auto indices = IndicesFromVec(Floats(), And(places, Set(Places(), lanes - 1)));
    auto x = TableLookupLanes(LoadU(Floats(), row + base), indices);
    for (int32_t start = lanes; start < loads * lanes; start += lanes) {
      x = IfThenElse(RebindMask(Floats(), Lt(places, Set(Places(), start))), x,
                     TableLookupLanes(LoadU(Floats(), row + base + start), indices));
    }
    StoreU(x, Floats(), out + col);
  }

  int64_t col;
  int32_t base, loads;
};

}  // namespace

void gather_any_columns(const ColumnGather g) {
  const auto lanes = static_cast<int64_t>(Lanes(Floats()));
  const auto row = [&](int64_t r) {
    return g.x + (g.first + r * g.row_stride + (g.row_offsets ? g.row_offsets[r] : 0));
  };
  for (int64_t r = 0; g.extent.cols < lanes && r < g.extent.rows; ++r) {
    for (int64_t c = 0; c < g.extent.cols; ++c)
      hwy::CopyBytes<sizeof(float)>(row(r) + g.col_offsets[c], g.out + r * g.out_stride + c);
  }
  Shuffle shuffles[32];
  for (int64_t next = 0; g.extent.cols >= lanes && next < g.extent.cols;) {
    size_t count = 0;
    for (; count < std::size(shuffles) && next < g.extent.cols; next += lanes)
      shuffles[count++] = Shuffle(g, HWY_MIN(next, g.extent.cols - lanes));
    for (int64_t r = 0; r < g.extent.rows; ++r) {
      const float* x = row(r);
      for (const Shuffle& shuffle : std::span(shuffles, count))
        shuffle.apply(x, g.col_offsets, g.out + r * g.out_stride);
    }
  }
}

void reduce_any_windows(const WindowReduction& w) {
  w.maximum ? reduce_by_width<true>(w) : reduce_by_width<false>(w);
}

}  // namespace plumb::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plumb::backend::cpu {

HWY_EXPORT(gather_any_columns);
void gather_columns(const ColumnGather& gather) {
  HWY_DYNAMIC_DISPATCH(gather_any_columns)(gather);
}

HWY_EXPORT(reduce_any_windows);
void reduce_windows(const WindowReduction& reduction) {
  HWY_DYNAMIC_DISPATCH(reduce_any_windows)(reduction);
}

}  // namespace plumb::backend::cpu
#endif
