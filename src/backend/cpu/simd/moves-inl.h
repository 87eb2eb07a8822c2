// Copies, transposes and gathers of 4-byte elements.

#if defined(PLUMB_SIMD_MOVES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLUMB_SIMD_MOVES_INL_H
#undef PLUMB_SIMD_MOVES_INL_H
#else
#define PLUMB_SIMD_MOVES_INL_H
#endif

#include <cstring>

#include "backend/cpu/simd/math-inl.h"
#include "backend/cpu/simd/simd.h"

HWY_BEFORE_NAMESPACE();
namespace plumb::backend::cpu::HWY_NAMESPACE {

inline void transpose_elements(const float* in, int64_t in_stride, float* out, int64_t out_stride,
                               Extent extent) {
  for (int64_t r = 0; r < extent.rows; ++r) {
    for (int64_t c = 0; c < extent.cols; ++c) {
      hwy::CopyBytes<sizeof(float)>(in + r * in_stride + c, out + c * out_stride + r);
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
/// Four elements from every fourth row, for as many rows as D has lanes.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(const float* p, int64_t stride) {
  if constexpr (MaxLanes(D()) == 4) {
    return LoadU(D(), p);
  } else {
    using Half = hn::Half<D>;
    return Combine(D(), load_quads<Half>(p + Lanes(Half()) * stride, stride),
                   load_quads<Half>(p, stride));
  }
}

/// Rows in vectors of D, and columns in fours; the last of each may overlap the one before. Each
/// 128 bits of a vector turn a 4x4 block.
template <class D>
void transpose_blocks(const float* in, int64_t in_stride, float* out, int64_t out_stride,
                      Extent extent) {
  constexpr int64_t kRows = MaxLanes(D());
  for (int64_t next_r = 0; next_r < extent.rows; next_r += kRows) {
    for (int64_t next_c = 0; next_c < extent.cols; next_c += 4) {
      const int64_t r = std::min(next_r, extent.rows - kRows),
                    c = std::min(next_c, extent.cols - 4);
      const float* from = in + r * in_stride + c;
      const auto x0 = load_quads<D>(from, in_stride),
                 x1 = load_quads<D>(from + in_stride, in_stride);
      const auto x2 = load_quads<D>(from + 2 * in_stride, in_stride);
      const auto x3 = load_quads<D>(from + 3 * in_stride, in_stride);
      const auto y0 = InterleaveLower(D(), x0, x2), y1 = InterleaveLower(D(), x1, x3);
      const auto y2 = InterleaveUpper(D(), x0, x2), y3 = InterleaveUpper(D(), x1, x3);
      float* to = out + c * out_stride + r;
      // The processor follows only a few streams by itself.
      PLUMB_EACH(i, 4) __builtin_prefetch(to + i * out_stride + 32);
      StoreU(InterleaveLower(D(), y0, y1), D(), to);
      StoreU(InterleaveUpper(D(), y0, y1), D(), to + out_stride);
      StoreU(InterleaveLower(D(), y2, y3), D(), to + 2 * out_stride);
      StoreU(InterleaveUpper(D(), y2, y3), D(), to + 3 * out_stride);
    }
  }
}
#endif

/// Three planes into the channels of pixels, as an image is made channels-last.
inline void interleave_three(const float* in, int64_t in_stride, float* out, int64_t count) {
  for (int64_t next = 0; next < count; next += kLanes) {
    const int64_t c = std::min(next, count - kLanes);
    StoreInterleaved3(load(in + c), load(in + in_stride + c), load(in + 2 * in_stride + c),
                      Floats(), out + 3 * c);
  }
}

inline void transpose(const float* in, int64_t in_stride, float* out, int64_t out_stride,
                      Extent extent) {
  if (extent.rows == 3 && out_stride == 3 && extent.cols >= kLanes)
    return interleave_three(in, in_stride, out, extent.cols);
#if HWY_TARGET != HWY_SCALAR
  if (extent.cols >= 4 && extent.rows >= kLanes)
    return transpose_blocks<Floats>(in, in_stride, out, out_stride, extent);
  if (extent.cols >= 4 && extent.rows >= 4)
    return transpose_blocks<hn::FixedTag<float, 4>>(in, in_stride, out, out_stride, extent);
#endif
  transpose_elements(in, in_stride, out, out_stride, extent);
}

inline void copy_rows(Rows in, const int64_t* offsets, float* out, int64_t out_stride,
                      Extent extent) {
  const int64_t last = extent.cols - kLanes;
  for (int64_t r = 0; r < extent.rows; ++r, out += out_stride) {
    const float* row = in.data + (r * in.stride + (offsets ? offsets[r] : 0));
    if (last >= 0) {
      for (int64_t c = 0; c < last; c += kLanes) {
        store(load(row + c), out + c);
        // Or the loop becomes a call to memcpy, which short rows do not repay.
        asm("" ::: "memory");
      }
      store(load(row + last), out + last);
    } else if (HWY_TARGET == HWY_AVX3) {
      store_some(load_some(row, extent.cols, 0), out, extent.cols);
    } else {
      std::memcpy(out, row, extent.cols * sizeof(float));
    }
  }
}

/// How to get one vector of columns: from `loads` neighbouring vectors, or if 0, one by one.
struct Shuffle {
  static constexpr int kMostLoads = 4;
  static constexpr int32_t kLanes = HWY_NAMESPACE::kLanes;

  Shuffle() = default;
  HWY_INLINE Shuffle(const ColumnGather& g, int64_t first) : col(first), base(0), loads(0) {
    const auto all = LoadU(Integers(), g.col_offsets + col);
    const int32_t least = GetLane(MinOfLanes(Integers(), all));
    const int32_t needed = (GetLane(MaxOfLanes(Integers(), all)) - least) / kLanes + 1;
    base = HWY_MIN(least, g.span - needed * kLanes);
    if (base >= 0 && needed <= kMostLoads) loads = needed;
  }

  HWY_INLINE void apply(const float* row, const int32_t* offsets, float* out) const {
    if (loads == 0) {
      for (int64_t c = col; c < col + kLanes; ++c)
        hwy::CopyBytes<sizeof(float)>(row + offsets[c], out + c);
      return;
    }
    const auto places = Sub(LoadU(Integers(), offsets + col), Set(Integers(), base));
    const auto indices = IndicesFromVec(Floats(), And(places, Set(Integers(), kLanes - 1)));
    auto x = TableLookupLanes(LoadU(Floats(), row + base), indices);
    for (int32_t start = kLanes; start < loads * kLanes; start += kLanes) {
      x = IfThenElse(RebindMask(Floats(), Lt(places, Set(Integers(), start))), x,
                     TableLookupLanes(LoadU(Floats(), row + base + start), indices));
    }
    StoreU(x, Floats(), out + col);
  }

  int64_t col;
  int32_t base, loads;
};

inline void gather_columns(const ColumnGather& given) {
  const ColumnGather g = given;
  const auto row = [&](int64_t r) {
    return g.x + (g.first + r * g.row_stride + (g.row_offsets ? g.row_offsets[r] : 0));
  };
  for (int64_t r = 0; g.extent.cols < kLanes && r < g.extent.rows; ++r) {
    for (int64_t c = 0; c < g.extent.cols; ++c)
      hwy::CopyBytes<sizeof(float)>(row(r) + g.col_offsets[c], g.out + r * g.out_stride + c);
  }
  Shuffle shuffles[32];
  for (int64_t next = 0; g.extent.cols >= kLanes && next < g.extent.cols;) {
    size_t count = 0;
    for (; count < std::size(shuffles) && next < g.extent.cols; next += kLanes)
      shuffles[count++] = Shuffle(g, HWY_MIN(next, g.extent.cols - kLanes));
    for (int64_t r = 0; r < g.extent.rows; ++r) {
      const float* x = row(r);
      for (const Shuffle& shuffle : std::span(shuffles, count))
        shuffle.apply(x, g.col_offsets, g.out + r * g.out_stride);
    }
  }
}

}  // namespace plumb::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
