#include "backend/cpu/simd/windows.h"

#include <cmath>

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
  } else if constexpr (kStride == 2) {
    return ConcatEven(D(), Reverse2(D(), LoadU(D(), p + Lanes(D()) - 1)), LoadU(D(), p));
  } else {
    const hn::RebindToSigned<D> indices;
    return GatherIndex(D(), p, Mul(Iota(indices, 0), Set(indices, stride)));
  }
}

/// A maximum is IEEE 754's: NaN wins, and -0 is less than 0.
template <bool kMaximum, class D, class V>
HWY_INLINE V take_in(V sofar, V x, float weight) {
  if constexpr (kMaximum) {
    const V larger = IfThenElse(Or(Gt(x, sofar), IsNaN(x)), x, sofar);
    return IfThenElse(Eq(x, sofar), And(x, sofar), larger);
  } else {
    return MulAdd(x, Set(D(), weight), sofar);
  }
}

/// Makes four vectors of results at a time, from wherever they fall in the rows.
template <bool kMaximum, int kStride, class D>
HWY_NOINLINE void reduce_with(const WindowReduction w) {
  constexpr int kTogether = 4;
  const auto lanes = static_cast<int64_t>(Lanes(D()));
  for (int64_t row = 0, col = 0; row < w.extent.rows;) {
    int64_t starts[kTogether];
    float* outs[kTogether];
    hn::Vec<D> results[kTogether];
#pragma GCC unroll 4
    for (int v = 0; v < kTogether; ++v) {
      // At the ends vectors overlap, and then write the same values again.
      const int64_t r = HWY_MIN(row, w.extent.rows - 1), c = HWY_MIN(col, w.extent.cols - lanes);
      starts[v] = w.first + r * w.row_stride + c * w.col_stride;
      outs[v] = w.out + r * w.out_stride + c;
      results[v] = Set(D(), kMaximum ? -INFINITY : w.taps.empty() ? 0.0F : -0.0F);
      col += lanes;
      if (col >= w.extent.cols) col = 0, ++row;
    }
    for (const WindowReduction::Tap tap : w.taps) {
#pragma GCC unroll 4
      for (int v = 0; v < kTogether; ++v) {
        const auto x = load_strided<kStride, D>(w.x + (starts[v] + tap.offset),
                                                static_cast<int32_t>(w.col_stride));
        results[v] = take_in<kMaximum, D>(results[v], x, tap.weight);
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kTogether; ++v) StoreU(results[v], D(), outs[v]);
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

template <class Read>
HWY_INLINE void gather_rows(const ColumnGather& g, int64_t col, const Read& read) {
  for (int64_t r = 0; r < g.extent.rows; ++r) {
    const int64_t first = g.first + r * g.row_stride + (g.row_offsets ? g.row_offsets[r] : 0);
    read(g.x + first, g.out + r * g.extent.cols + col);
  }
}

}  // namespace

void gather_any_columns(const ColumnGather g) {
  const hn::ScalableTag<float> d;
  const hn::RebindToSigned<decltype(d)> di;
  const auto lanes = static_cast<int32_t>(Lanes(d));
  for (int64_t next = 0; next < g.extent.cols; next += lanes) {
    const int64_t col = HWY_MAX(HWY_MIN(next, g.extent.cols - lanes), 0);
    const int32_t* offsets = g.col_offsets + col;
    const int64_t count = HWY_MIN(lanes, g.extent.cols);
    const auto all = count == lanes ? LoadU(di, offsets) : Zero(di);
    const int32_t base = HWY_MIN(GetLane(MinOfLanes(di, all)), g.span - 2 * lanes);
    const int32_t reach = GetLane(MaxOfLanes(di, all)) - base;
    if (count < lanes || base < 0 || reach >= 2 * lanes) {
      gather_rows(g, col, [&](const float* row, float* out) HWY_ATTR {
        for (int64_t c = 0; c < count; ++c)
          hwy::CopyBytes<sizeof(float)>(row + offsets[c], out + c);
      });
      continue;
    }
    const auto places = Sub(all, Set(di, base));
    const auto indices = IndicesFromVec(d, And(places, Set(di, lanes - 1)));
    const auto in_first = RebindMask(d, Lt(places, Set(di, lanes)));
    gather_rows(g, col, [&](const float* row, float* out) HWY_ATTR {
      auto x = TableLookupLanes(LoadU(d, row + base), indices);
      if (reach >= lanes)
        x = IfThenElse(in_first, x, TableLookupLanes(LoadU(d, row + base + lanes), indices));
      StoreU(x, d, out);
    });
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
