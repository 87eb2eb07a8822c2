// On x86 GCC does not interleave independent vectors' operations unless asked to. Some versions
// forget the command line's choice of contraction at this pragma.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure", "fp-contract=off")
#endif

#include <algorithm>
#include <cmath>

#include "backend/cpu/simd/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/maps.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/folds-inl.h"
#include "backend/cpu/simd/gelu-inl.h"
#include "backend/cpu/simd/moves-inl.h"
#include "backend/cpu/simd/scores-inl.h"
#include "backend/cpu/simd/windows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plumb::backend::cpu::HWY_NAMESPACE {
namespace {

using ir::ScalarOp;

template <bool kWide>
struct Operand {
  HWY_INLINE Operand(const Plane& plane, int64_t r) : p(plane.row<float>(r)), first(splat(*p)) {}
  HWY_INLINE Vec at(int64_t i) const { return kWide ? load(p + i) : first; }
  HWY_INLINE Vec some(int64_t count) const { return kWide ? load_some(p, count, 1) : first; }

  const float* p;
  Vec first;
};

template <auto kFunction, class... Operands>
HWY_INLINE void map_row(float* out, int64_t count, Operands... in) {
  // One long chain of dependent operations would leave the processor mostly idle.
  constexpr int kTogether = kIsFallback ? 1 : HWY_TARGET == HWY_AVX3 && sizeof...(in) == 1 ? 4 : 2;
  // The last vector may overlap the one before it, so it is read before anything is written.
  const int64_t last = count - kLanes;
  const Vec tail = kFunction((last < 0 ? in.some(count) : in.at(last))...);
  if (last < 0) return store_some(tail, out, count);
  int64_t i = 0;
  for (; i + (kTogether - 1) * kLanes < last; i += kTogether * kLanes) {
    Vec y[kTogether];
    PLUMB_EACH(v, kTogether) y[v] = kFunction(in.at(i + v * kLanes)...);
    PLUMB_EACH(v, kTogether) store(y[v], out + i + v * kLanes);
  }
#pragma GCC unroll 1
  for (; i < last; i += kLanes) store(kFunction(in.at(i)...), out + i);
  store(tail, out + last);
}

template <auto kFunction, bool... kWide>
void map_rows(const Plane* in, void* out, int64_t stride, Extent extent) {
  constexpr bool kFlags[] = {kWide...};
  for (int64_t r = 0; r < extent.rows; ++r) {
    float* row = static_cast<float*>(out) + r * stride;
    if constexpr (sizeof...(kWide) == 1) {
      map_row<kFunction>(row, extent.cols, Operand<true>(in[0], r));
    } else {
      map_row<kFunction>(row, extent.cols, Operand<kFlags[0]>(in[0], r),
                         Operand<kFlags[1]>(in[1], r));
    }
  }
}

// An extent is never wider than the widest operand, so a lone narrow one has a single column.
template <auto kFunction>
constexpr MapFunction unary = map_rows<kFunction, true>;

template <auto kFunction>
void binary(const Plane* in, void* out, int64_t stride, Extent extent) {
  if (in[0].wide == in[1].wide) return map_rows<kFunction, true, true>(in, out, stride, extent);
  if (in[0].wide) return map_rows<kFunction, true, false>(in, out, stride, extent);
  map_rows<kFunction, false, true>(in, out, stride, extent);
}

HWY_INLINE Vec negate(Vec x) { return Neg(x); }
HWY_INLINE Vec magnitude(Vec x) { return Abs(x); }
[[maybe_unused]] HWY_INLINE Vec round_down(Vec x) { return Floor(x); }
[[maybe_unused]] HWY_INLINE Vec round_to_even(Vec x) { return Round(x); }
HWY_INLINE Vec root(Vec x) { return Sqrt(x); }
HWY_INLINE Vec inverse_root(Vec x) { return Div(splat(1), Sqrt(x)); }
// Where the operands are equal, their bits decide between -0 and 0.
HWY_INLINE Vec least(Vec a, Vec b) { return IfThenElse(Eq(a, b), Or(a, b), minimum(a, b)); }
HWY_INLINE Vec greatest(Vec a, Vec b) { return IfThenElse(Eq(a, b), And(a, b), maximum(a, b)); }
HWY_INLINE Vec rectified(Vec x) { return IfThenZeroElse(Le(x, splat(0)), x); }
HWY_INLINE Vec minus(Vec a, Vec b) { return Sub(a, b); }
HWY_INLINE Vec times(Vec a, Vec b) { return Mul(a, b); }
HWY_INLINE Vec over(Vec a, Vec b) { return Div(a, b); }

// Bools are bytes. The compiler vectorises these loops, changes of width and all.
template <ScalarOp kOp, int kStepA, int kStepB>
void compare_rows(const Plane* in, void* out, int64_t stride, Extent extent) {
  for (int64_t r = 0; r < extent.rows; ++r) {
    const float* HWY_RESTRICT a = in[0].row<float>(r);
    const float* HWY_RESTRICT b = in[1].row<float>(r);
    uint8_t* HWY_RESTRICT row = static_cast<uint8_t*>(out) + r * stride;
    for (int64_t c = 0; c < extent.cols; ++c) {
      const float x = a[c * kStepA];
      const float y = b[c * kStepB];
      row[c] = kOp == ScalarOp::Less ? x < y : x <= y;
    }
  }
}

template <ScalarOp kOp>
void compare(const Plane* in, void* out, int64_t stride, Extent extent) {
  if (in[0].wide == in[1].wide) return compare_rows<kOp, 1, 1>(in, out, stride, extent);
  if (in[0].wide) return compare_rows<kOp, 1, 0>(in, out, stride, extent);
  compare_rows<kOp, 0, 1>(in, out, stride, extent);
}

template <bool kWideA, bool kWideB>
void select_rows(const Plane* in, void* out, int64_t stride, Extent extent) {
  for (int64_t r = 0; r < extent.rows; ++r) {
    const Operand<kWideA> a(in[1], r);
    const Operand<kWideB> b(in[2], r);
    const auto* flags = in[0].row<uint8_t>(r);
    float* row = static_cast<float*>(out) + r * stride;
    int64_t c = 0;
    for (; c + kLanes <= extent.cols; c += kLanes) {
      const auto chosen =
          in[0].wide ? PromoteTo(Integers(), LoadU(hn::Rebind<uint8_t, Floats>(), flags + c))
                     : Set(Integers(), *flags);
      const auto mask = RebindMask(Floats(), Gt(chosen, Zero(Integers())));
      store(IfThenElse(mask, a.at(c), b.at(c)), row + c);
    }
    for (; c < extent.cols; ++c) row[c] = in[in[0].at<uint8_t>(r, c) ? 1 : 2].at<float>(r, c);
  }
}

void select(const Plane* in, void* out, int64_t stride, Extent extent) {
  constexpr MapFunction kForms[] = {select_rows<false, false>, select_rows<false, true>,
                                    select_rows<true, false>, select_rows<true, true>};
  kForms[2 * in[1].wide + in[2].wide](in, out, stride, extent);
}

MapFunction find(ScalarOp op) {
  switch (op) {
    case ScalarOp::Neg: return unary<negate>;
    case ScalarOp::Abs: return unary<magnitude>;
    case ScalarOp::Relu: return unary<rectified>;
    case ScalarOp::Sqrt: return unary<root>;
    case ScalarOp::Rsqrt: return unary<inverse_root>;
    case ScalarOp::Exp: return unary<exp>;
    case ScalarOp::Expm1: return unary<expm1>;
    case ScalarOp::Log: return unary<log>;
#if HWY_TARGET != HWY_SCALAR
    case ScalarOp::Floor: return unary<round_down>;
    case ScalarOp::Round: return unary<round_to_even>;
#endif
    case ScalarOp::Erf: return unary<erf>;
    case ScalarOp::Tanh: return unary<tanh>;
    case ScalarOp::Sigmoid: return unary<sigmoid>;
    case ScalarOp::Silu: return unary<silu>;
    case ScalarOp::Softplus: return unary<softplus>;
#if HWY_TARGET == HWY_AVX3
    case ScalarOp::Gelu: return gelu_by_table;
#else
    case ScalarOp::Gelu: return unary<gelu>;
#endif
    case ScalarOp::GeluTanh: return unary<gelu_tanh>;
    case ScalarOp::Add: return binary<plus>;
    case ScalarOp::Sub: return binary<minus>;
    case ScalarOp::Mul: return binary<times>;
    case ScalarOp::Div: return binary<over>;
    case ScalarOp::Min: return binary<least>;
    case ScalarOp::Max: return binary<greatest>;
    case ScalarOp::Less: return compare<ScalarOp::Less>;
    case ScalarOp::LessEqual: return compare<ScalarOp::LessEqual>;
    case ScalarOp::Select: return select;
    default: return nullptr;
  }
}

/// Where a chain's vectors lie: from a point, along its row or down its column.
struct Stretch {
  int64_t row, col;
  bool down;
};

/// Takes the chain over `kCount` vectors, or over fewer elements than one has if that is 0.
template <int kCount>
HWY_INLINE void run_chain(int steps, const Plane* in, Stretch at, float* out, int64_t stride,
                          int64_t cols) {
  constexpr int kVectors = std::max(kCount, 1);
  Vec x[kVectors], y[kVectors];
  const auto read = [&](const Plane& plane, Vec* to) HWY_ATTR {
    const auto* p = plane.row<float>(at.row);
    if (plane.wide) {
      const int64_t step = at.down ? plane.stride : kLanes;
      PLUMB_EACH(v, kVectors) to[v] = kCount ? load(p + at.col + v * step) : load_some(p, cols, 1);
    } else {
      PLUMB_EACH(v, kVectors) to[v] = splat(p[at.down ? v * plane.stride : 0]);
    }
  };
  for (read(*in, x); steps != 0; steps >>= kChainStepBits) {
    read(*++in, y);
    const auto step = static_cast<ChainStep>(steps & ((1 << kChainStepBits) - 1));
    if (step == ChainStep::Mul) {
      PLUMB_EACH(v, kVectors) x[v] = Mul(x[v], y[v]);
    } else if (step == ChainStep::Add) {
      PLUMB_EACH(v, kVectors) x[v] = Add(x[v], y[v]);
    } else {
      PLUMB_EACH(v, kVectors) x[v] = Sub(x[v], y[v]);
    }
  }
  out += at.row * stride + at.col;
  if constexpr (kCount == 0) return store_some(x[0], out, cols);
  PLUMB_EACH(v, kCount) store(x[v], out + v * (at.down ? stride : kLanes));
}

/// Vectors may overlap at the ends, so `out` must be no operand.
void chain(const Plane* in, void* result, int64_t stride, Extent extent) {
  constexpr int kMost = 6;
  const auto steps = static_cast<int>((in++)->at<float>(0, 0));
  const auto [rows, cols] = extent;
  auto* out = static_cast<float*>(result);
  if (cols < kLanes) {
    for (int64_t r = 0; r < rows; ++r) run_chain<0>(steps, in, {r, 0, false}, out, stride, cols);
    return;
  }
  const int64_t along = cols / (kMost * kLanes) * (kMost * kLanes);
  for (int64_t r = 0; r < rows && along > 0; ++r) {
    for (int64_t c = 0; c < along; c += kMost * kLanes)
      run_chain<kMost>(steps, in, {r, c, false}, out, stride, cols);
  }
  for (int64_t r = 0; r < rows && along < cols;) {
    const bool several = r + kMost <= rows;
    for (int64_t c = along; c < cols; c += kLanes) {
      const Stretch at{r, std::min(c, cols - kLanes), true};
      several ? run_chain<kMost>(steps, in, at, out, stride, cols)
              : run_chain<1>(steps, in, at, out, stride, cols);
    }
    r += several ? kMost : 1;
  }
}

}  // namespace

const VectorMaps* maps_table() {
  static const VectorMaps table{hwy::TargetName(HWY_TARGET),
                                find,
                                chain,
                                fold_rows,
                                sum_columns,
                                sum_deviations,
                                weigh_scores,
                                find_beyond,
                                reduce_windows,
                                transpose,
                                copy_rows,
                                gather_columns};
  return &table;
}

}  // namespace plumb::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plumb::backend::cpu {

HWY_EXPORT(maps_table);
const VectorMaps& vector_maps() { return *HWY_DYNAMIC_DISPATCH(maps_table)(); }

}  // namespace plumb::backend::cpu
#endif
