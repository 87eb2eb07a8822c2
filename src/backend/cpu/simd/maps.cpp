// On x86 GCC does not interleave independent vectors' operations unless asked to. Some versions
// forget the command line's choice of contraction at this pragma.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure", "fp-contract=off")
#endif

#include <cmath>

#include "backend/cpu/simd/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/maps.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plumb::backend::cpu::HWY_NAMESPACE {
namespace {

using ir::ScalarOp;

/// Fewer than kLanes elements, then `filler`.
HWY_NOINLINE Vec load_some(const float* p, int64_t count, float filler) {
  float lanes[kLanes];
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? p[i] : filler;
  return load(lanes);
}

HWY_NOINLINE void store_some(Vec x, float* p, int64_t count) {
  float lanes[kLanes];
  store(x, lanes);
  for (int64_t i = 0; i < kLanes; ++i) {
    if (i < count) p[i] = lanes[i];
  }
}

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
  if (count < kLanes) return store_some(kFunction(in.some(count)...), out, count);
  // The last vector may overlap the one before it, so it is read before anything is written.
  const int64_t last = count - kLanes;
  const Vec tail = kFunction(in.at(last)...);
  int64_t i = 0;
  // Two at a time, since one long chain of dependent operations leaves the processor half idle.
  for (; i + kLanes < last; i += 2 * kLanes) {
    const Vec first = kFunction(in.at(i)...);
    const Vec second = kFunction(in.at(i + kLanes)...);
    store(first, out + i);
    store(second, out + i + kLanes);
  }
  if (i < last) store(kFunction(in.at(i)...), out + i);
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
HWY_INLINE Vec plus(Vec a, Vec b) { return Add(a, b); }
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
    case ScalarOp::Gelu: return unary<gelu>;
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

/// Pairwise above a block, so that no chain of additions is long.
Vec sum_vectors(const float* x, int64_t count) {
  constexpr int64_t kBlock = 64 * kLanes;
  if (count <= kBlock) return fold_vectors<plus>(x, count, 0);
  const int64_t half = (count / 2 + kBlock - 1) / kBlock * kBlock;
  return Add(sum_vectors(x, half), sum_vectors(x + half, count - half));
}

float extreme_of(ScalarOp op, const float* x, int64_t count) {
  const Vec best = op == ScalarOp::Max ? fold_vectors<maximum>(x, count, -INFINITY)
                                       : fold_vectors<minimum>(x, count, INFINITY);
  if (!AllFalse(Floats(), IsNaN(best))) return NAN;
  return GetLane(op == ScalarOp::Max ? MaxOfLanes(Floats(), best) : MinOfLanes(Floats(), best));
}

void fold_rows(ScalarOp op, Plane x, float* out, Extent extent) {
  for (int64_t r = 0; r < extent.rows; ++r) {
    const auto* row = x.row<float>(r);
    out[r] = op == ScalarOp::Add ? sum_of(sum_vectors(row, extent.cols))
                                 : extreme_of(op, row, extent.cols);
  }
}

float scale_and_max(float* x, float scale, const float* bias, int64_t count) {
  Vec best = splat(-INFINITY);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Vec y = MulAdd(load(x + i), splat(scale), bias ? load(bias + i) : splat(0));
    store(y, x + i);
    best = Max(best, y);
  }
  float most = GetLane(MaxOfLanes(Floats(), best));
  for (; i < count; ++i) {
    x[i] = GetLane(MulAdd(splat(x[i]), splat(scale), splat(bias ? bias[i] : 0)));
    most = x[i] > most ? x[i] : most;
  }
  return most;
}

float exp_and_sum(float* x, float shift, int64_t count) {
  Vec sum = splat(0);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Vec y = exp_of_term(Sub(load(x + i), splat(shift)));
    store(y, x + i);
    sum = Add(sum, y);
  }
  if (i < count) {
    const Vec y = exp_of_term(Sub(load_some(x + i, count - i, -INFINITY), splat(shift)));
    store_some(y, x + i, count - i);
    sum = Add(sum, y);
  }
  return sum_of(sum);
}

int64_t find_beyond(const float* x, int32_t count, float sign, float bound, int32_t* found) {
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

void transpose_elements(const float* in, int64_t in_stride, float* out, int64_t out_stride,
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

/// Rows in whole vectors of D, and columns in fours. Each 128 bits of a vector turn a 4x4 block.
template <class D>
void transpose_blocks(const float* in, int64_t in_stride, float* out, int64_t out_stride,
                      Extent extent) {
  for (int64_t r = 0; r < extent.rows; r += MaxLanes(D())) {
    for (int64_t c = 0; c < extent.cols; c += 4) {
      const float* from = in + r * in_stride + c;
      const auto x0 = load_quads<D>(from, in_stride),
                 x1 = load_quads<D>(from + in_stride, in_stride);
      const auto x2 = load_quads<D>(from + 2 * in_stride, in_stride);
      const auto x3 = load_quads<D>(from + 3 * in_stride, in_stride);
      const auto y0 = InterleaveLower(D(), x0, x2), y1 = InterleaveLower(D(), x1, x3);
      const auto y2 = InterleaveUpper(D(), x0, x2), y3 = InterleaveUpper(D(), x1, x3);
      float* to = out + c * out_stride + r;
      StoreU(InterleaveLower(D(), y0, y1), D(), to);
      StoreU(InterleaveUpper(D(), y0, y1), D(), to + out_stride);
      StoreU(InterleaveLower(D(), y2, y3), D(), to + 2 * out_stride);
      StoreU(InterleaveUpper(D(), y2, y3), D(), to + 3 * out_stride);
    }
  }
}
#endif

void transpose(const float* in, int64_t in_stride, float* out, int64_t out_stride, Extent extent) {
  Extent done{0, 0};
#if HWY_TARGET != HWY_SCALAR
  done = {extent.rows / 4 * 4, extent.cols / 4 * 4};
  const int64_t wide = extent.rows / kLanes * kLanes;
  transpose_blocks<Floats>(in, in_stride, out, out_stride, {wide, done.cols});
  transpose_blocks<hn::FixedTag<float, 4>>(in + wide * in_stride, in_stride, out + wide, out_stride,
                                           {done.rows - wide, done.cols});
#endif
  transpose_elements(in + done.cols, in_stride, out + done.cols * out_stride, out_stride,
                     {done.rows, extent.cols - done.cols});
  transpose_elements(in + done.rows * in_stride, in_stride, out + done.rows, out_stride,
                     {extent.rows - done.rows, extent.cols});
}

}  // namespace

const VectorMaps* maps_table() {
  static const VectorMaps table{hwy::TargetName(HWY_TARGET),
                                find,
                                fold_rows,
                                scale_and_max,
                                exp_and_sum,
                                find_beyond,
                                transpose};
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
