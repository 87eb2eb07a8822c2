// Reductions and searches along the rows or the columns of a tile.

#if defined(PLUMB_SIMD_FOLDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLUMB_SIMD_FOLDS_INL_H
#undef PLUMB_SIMD_FOLDS_INL_H
#else
#define PLUMB_SIMD_FOLDS_INL_H
#endif

#include "backend/cpu/simd/math-inl.h"
#include "backend/cpu/simd/simd.h"

HWY_BEFORE_NAMESPACE();
namespace plumb::backend::cpu::HWY_NAMESPACE {

/// Sums of more vectors than this are pairwise, so that no chain of additions is long.
inline constexpr int64_t kFoldBlock = 64;
constexpr int64_t first_half(int64_t count, int64_t block) {
  return (count / 2 + block - 1) / block * block;
}

HWY_INLINE Vec plus(Vec a, Vec b) { return Add(a, b); }

template <auto kFunction>
HWY_INLINE Vec fold_vectors(const float* x, int64_t count, float identity) {
  Vec a = splat(identity), b = a, c = a, d = a;
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    a = kFunction(a, load(x + i));
    b = kFunction(b, load(x + i + kLanes));
    c = kFunction(c, load(x + i + 2 * kLanes));
    d = kFunction(d, load(x + i + 3 * kLanes));
  }
  for (; i + kLanes <= count; i += kLanes) a = kFunction(a, load(x + i));
  if (i < count) b = kFunction(b, load_some(x + i, count - i, identity));
  return kFunction(kFunction(a, b), kFunction(c, d));
}

inline HWY_NOINLINE Vec sum_vectors(const float* x, int64_t count) {
  if (count <= kFoldBlock * kLanes) return fold_vectors<plus>(x, count, 0);
  const int64_t half = first_half(count, kFoldBlock * kLanes);
  return Add(sum_vectors(x, half), sum_vectors(x + half, count - half));
}

HWY_INLINE float extreme_lane(ir::ScalarOp op, Vec x) {
  if (!AllFalse(Floats(), IsNaN(x))) return NAN;
  return GetLane(op == ir::ScalarOp::Max ? MaxOfLanes(Floats(), x) : MinOfLanes(Floats(), x));
}

inline float extreme_of(ir::ScalarOp op, const float* x, int64_t count) {
  return extreme_lane(op, op == ir::ScalarOp::Max ? fold_vectors<maximum>(x, count, -INFINITY)
                                                  : fold_vectors<minimum>(x, count, INFINITY));
}

inline void fold_short_rows(ir::ScalarOp op, Plane x, float* out, Extent extent) {
  const float identity = op == ir::ScalarOp::Add   ? 0
                         : op == ir::ScalarOp::Max ? -INFINITY
                                                   : INFINITY;
  for (int64_t r = 0; r < extent.rows; ++r) {
    const auto* p = x.row<float>(r);
    const Vec row = extent.cols == kLanes ? load(p) : load_some(p, extent.cols, identity);
    // Adding 0 makes the sum of negative zeros positive, as it is in a longer row.
    out[r] = op == ir::ScalarOp::Add ? sum_of(row) + 0.0F : extreme_lane(op, row);
  }
}

inline void fold_rows(ir::ScalarOp op, Plane x, float* out, Extent extent) {
  if (extent.cols <= kLanes) return fold_short_rows(op, x, out, extent);
  for (int64_t r = 0; r < extent.rows; ++r) {
    const auto* row = x.row<float>(r);
    out[r] = op == ir::ScalarOp::Add ? sum_of(sum_vectors(row, extent.cols))
                                     : extreme_of(op, row, extent.cols);
  }
}

inline HWY_NOINLINE Vec sum_down(const float* x, int64_t stride, int64_t rows) {
  if (rows > kFoldBlock) {
    const int64_t half = first_half(rows, kFoldBlock);
    return Add(sum_down(x, stride, half), sum_down(x + half * stride, stride, rows - half));
  }
  Vec sums[4];
  PLUMB_EACH(i, 4) sums[i] = splat(-0.0F);
  for (; rows >= 4; rows -= 4, x += 4 * stride) {
    PLUMB_EACH(i, 4) sums[i] = Add(sums[i], load(x + i * stride));
  }
  for (; rows > 0; --rows, x += stride) sums[0] = Add(sums[0], load(x));
  return Add(Add(sums[0], sums[1]), Add(sums[2], sums[3]));
}

inline void sum_columns(Plane x, float* out, Extent extent) {
  for (int64_t next = 0; next < extent.cols; next += kLanes) {
    const int64_t col = std::min(next, extent.cols - kLanes);
    store(sum_down(x.row<float>(0) + col, x.stride, extent.rows), out + col);
  }
}

struct Deviations {
  // An implicit constructor would be compiled for the wrong instruction set.
  HWY_INLINE explicit Deviations(Vec sums = splat(0), Vec of_squares = splat(0))
      : sum(sums), squares(of_squares) {}

  HWY_INLINE void take_in(Vec deviation) {
    sum = Add(sum, deviation);
    squares = MulAdd(deviation, deviation, squares);
  }
  HWY_INLINE Deviations with(const Deviations& other) const {
    return Deviations(Add(sum, other.sum), Add(squares, other.squares));
  }

  Vec sum, squares;
};

inline HWY_NOINLINE Deviations deviations_of(const float* x, int64_t count, float mean) {
  if (count > kFoldBlock * kLanes) {
    const int64_t half = first_half(count, kFoldBlock * kLanes);
    return deviations_of(x, half, mean).with(deviations_of(x + half, count - half, mean));
  }
  Deviations parts[4];
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    PLUMB_EACH(v, 4) parts[v].take_in(Sub(load(x + i + v * kLanes), splat(mean)));
  }
  for (; i + kLanes <= count; i += kLanes) parts[0].take_in(Sub(load(x + i), splat(mean)));
  if (i < count) parts[1].take_in(Sub(load_some(x + i, count - i, mean), splat(mean)));
  return parts[0].with(parts[1]).with(parts[2].with(parts[3]));
}

inline void sum_deviations(Plane x, const float* means, float* sums, float* squares,
                           Extent extent) {
  for (int64_t r = 0; r < extent.rows; ++r) {
    const Deviations row = deviations_of(x.row<float>(r), extent.cols, means[r]);
    sums[r] = sum_of(row.sum);
    squares[r] = sum_of(row.squares);
  }
}

inline int64_t find_beyond(const float* x, int32_t count, float sign, float bound, int32_t* found) {
  int64_t total = 0;
  int32_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto within = Le(Mul(load(x + i), splat(sign)), splat(bound));
    if (AllTrue(Floats(), within)) continue;
    uint8_t bytes[8] = {};
    StoreMaskBits(Floats(), Not(within), bytes);
    for (uint32_t bits = bytes[0] | bytes[1] << 8; bits != 0; bits &= bits - 1)
      found[total++] = i + __builtin_ctz(bits);
  }
  for (; i < count; ++i) {
    if (!(sign * x[i] <= bound)) found[total++] = i;
  }
  return total;
}

}  // namespace plumb::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
