#include <algorithm>
#include <limits>
#include <utility>

#include "backend/cpu/simd/codes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/code_maps.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plumb::backend::cpu::HWY_NAMESPACE {
namespace {

using ir::ScalarOp;
using Ints = hn::Vec<Integers>;

/// An operand of a map whose vectors have as many lanes as D. A row that is one value, or shorter
/// than a vector, is read from a copy, so that the inner loop has no branch.
template <class D, class T>
class Source {
 public:
  using Tag = hn::Rebind<T, D>;
  static constexpr int64_t kStep = hn::MaxLanes(D());

  HWY_INLINE Source(const Plane& plane, int64_t cols, void* copy)
      : row_(plane.row<T>(0)),
        stride_(plane.stride),
        cols_(plane.wide ? cols : 1),
        copy_(static_cast<T*>(copy)) {
    find_row();
  }

  HWY_INLINE void next_row() {
    if (stride_ == 0) return;
    row_ += stride_;
    find_row();
  }
  HWY_INLINE hn::Vec<Tag> at(int64_t i) const { return LoadU(Tag(), first_ + (i & mask_)); }

 private:
  HWY_INLINE void find_row() {
    first_ = mask_ != 0 ? row_ : copy_;
    if (mask_ != 0) return;
    StoreU(Set(Tag(), *row_), Tag(), copy_);
    if (cols_ > 1) std::copy_n(row_, cols_, copy_);
  }

  const T* row_;
  int64_t stride_;
  int64_t cols_;
  T* copy_;
  int64_t mask_ = cols_ >= kStep ? -1 : 0;
  const T* first_ = nullptr;
};

template <class D, class Out, auto kFunction, class... Sources>
HWY_INLINE void map_sources(Out* out, int64_t stride, Extent extent, Sources... in) {
  const hn::Rebind<Out, D> tag;
  constexpr int64_t kStep = hn::MaxLanes(D());
  const int64_t last = extent.cols - kStep;
  for (int64_t r = 0; r < extent.rows; ++r, out += stride) {
    if (r > 0) (in.next_row(), ...);
    // The last vector may overlap the one before it, so it is read before anything is written.
    const auto tail = kFunction(in.at(last)...);
    for (int64_t i = 0; i < last; i += kStep) StoreU(kFunction(in.at(i)...), tag, out + i);
    Out lanes[kStep];
    StoreU(tail, tag, last < 0 ? lanes : out + last);
    if (last < 0) std::copy_n(lanes, extent.cols, out);
  }
}

template <class D, auto kFunction, class Out, class First, class... Vectors>
HWY_INLINE void map_column(Out* out, int64_t stride, int64_t rows, const First* first,
                           int64_t first_stride, Vectors... rest) {
  for (int64_t r = 0; r < rows; ++r, out += stride, first += first_stride)
    StoreU(kFunction(LoadU(hn::Rebind<First, D>(), first), rest...), hn::Rebind<Out, D>(), out);
}

/// For a first operand of whole vectors, and others that are the same in every row. Those stay in
/// registers, which matters in rows as short as a layer has channels. It cannot work in place.
template <class D, class Out, auto kFunction, class First, class... Sources>
HWY_INLINE void map_columns(Out* out, int64_t stride, Extent extent, Plane first, Sources... rest) {
  constexpr int64_t kStep = hn::MaxLanes(D());
  for (int64_t next = 0; next < extent.cols; next += kStep) {
    const int64_t i = std::min(next, extent.cols - kStep);
    map_column<D, kFunction>(out + i, stride, extent.rows, first.row<First>(0) + i, first.stride,
                             rest.at(i)...);
  }
}

template <class D, class Out, auto kFunction, class First, class... In, size_t... kPlaces>
HWY_INLINE void map_each(const Plane* in, void* out, int64_t stride, Extent extent,
                         std::index_sequence<kPlaces...>) {
  alignas(64) std::byte copies[1 + sizeof...(In)][64];
  auto* results = static_cast<Out*>(out);
  if constexpr (sizeof...(In) > 1) {
    if (extent.rows > 1 && extent.cols >= kLanes && in[0].wide &&
        ((in[1 + kPlaces].stride == 0) && ...))
      return map_columns<D, Out, kFunction, First>(
          results, stride, extent, in[0],
          Source<D, In>(in[1 + kPlaces], extent.cols, copies[1 + kPlaces])...);
  }
  map_sources<D, Out, kFunction>(
      results, stride, extent, Source<D, First>(in[0], extent.cols, copies[0]),
      Source<D, In>(in[1 + kPlaces], extent.cols, copies[1 + kPlaces])...);
}

template <class D, class Out, auto kFunction, class First, class... In>
void map_planes(const Plane* in, void* out, int64_t stride, Extent extent) {
  if (extent.count() == 0) return;
  map_each<D, Out, kFunction, First, In...>(in, out, stride, extent,
                                            std::index_sequence_for<In...>());
}

template <class T>
using Codes = hn::Vec<hn::Rebind<T, Floats>>;

template <class T>
HWY_INLINE Ints to_integers(Codes<T> x) {
  return PromoteTo(Integers(), x);
}
template <class T>
HWY_INLINE Vec to_floats(Codes<T> x) {
  return ConvertTo(Floats(), to_integers<T>(x));
}

template <class T>
HWY_INLINE Codes<T> quantized(Vec x, Vec scale, Vec zero_point) {
  Vec steps = Add(Round(Div(x, scale)), zero_point);
#if HWY_TARGET == HWY_AVX3
  if constexpr (std::is_unsigned_v<T>) {
    // This Max makes 0 of a NaN, and the conversions saturate what is too large.
    const __m512i whole = _mm512_maskz_cvttps_epu32(0xFFFF, Max(steps, splat(0)).raw);
    return Codes<T>{_mm512_maskz_cvtusepi32_epi8(0xFFFF, whole)};
  }
#endif
  steps = IfThenElseZero(Eq(steps, steps), steps);
  steps =
      Min(Max(steps, splat(std::numeric_limits<T>::min())), splat(std::numeric_limits<T>::max()));
#if HWY_TARGET == HWY_AVX3
  // Highway's conversions would saturate once more, at twice the cost of all the rest.
  return Codes<T>{_mm512_maskz_cvtepi32_epi8(0xFFFF, _mm512_maskz_cvttps_epi32(0xFFFF, steps.raw))};
#else
  return DemoteTo(hn::Rebind<T, Floats>(), ConvertTo(Integers(), steps));
#endif
}

template <class T>
HWY_INLINE Vec dequantized(Codes<T> x, Vec zero_point, Vec scale) {
  return Mul(Sub(to_floats<T>(x), zero_point), scale);
}

HWY_INLINE Vec rescaled(Ints sums, Ints offset, Vec scale, Vec bias, Vec floor) {
  return at_least(Add(Mul(ConvertTo(Floats(), Sub(sums, offset)), scale), bias), floor);
}

template <class T>
HWY_INLINE Codes<T> requantized(Ints sums, Ints offset, Vec scale, Vec bias, Vec floor, Vec step,
                                Vec zero_point) {
  return quantized<T>(rescaled(sums, offset, scale, bias, floor), step, zero_point);
}

template <ScalarOp kOp, class D>
HWY_INLINE hn::Vec<D> combined(hn::Vec<D> a, hn::Vec<D> b) {
  if constexpr (kOp == ScalarOp::Add) return Add(a, b);
  if constexpr (kOp == ScalarOp::Sub) return Sub(a, b);
  if constexpr (kOp == ScalarOp::Mul) return Mul(a, b);
  if constexpr (kOp == ScalarOp::And) return And(a, b);
  if constexpr (kOp == ScalarOp::Max) return Max(a, b);
}

/// Rows of bytes are often only as long as a layer has channels.
template <ScalarOp kOp, class T, class D = hn::CappedTag<T, 32>>
constexpr MapFunction integer_map = map_planes<D, T, combined<kOp, D>, T, T>;

void sum_rows(Plane x, int32_t* out, Extent extent) {
  for (int64_t r = 0; r < extent.rows; ++r) {
    const auto* row = x.row<int32_t>(r);
    Ints sums = Zero(Integers());
    int64_t i = 0;
    for (; i + kLanes <= extent.cols; i += kLanes) sums = Add(sums, LoadU(Integers(), row + i));
    auto sum = static_cast<uint32_t>(GetLane(SumOfLanes(Integers(), sums)));
    for (; i < extent.cols; ++i) sum += row[i];
    out[r] = static_cast<int32_t>(sum);
  }
}

template <size_t kMostLanes>
void pool_bytes(const uint8_t* x, int64_t stride, std::span<const int64_t> taps, uint8_t* out,
                int64_t out_stride, Extent extent) {
  const hn::CappedTag<uint8_t, kMostLanes> tag;
  constexpr int64_t kStep = hn::MaxLanes(tag);
  if constexpr (kMostLanes > 1) {
    if (extent.cols < kStep)
      return pool_bytes<kMostLanes / 4>(x, stride, taps, out, out_stride, extent);
  }
  for (int64_t r = 0; r < extent.rows; ++r) {
    for (int64_t next = 0; next < extent.cols; next += kStep) {
      const int64_t c = std::min(next, extent.cols - kStep);
      auto largest = Zero(tag);
      for (const int64_t tap : taps) largest = Max(largest, LoadU(tag, x + (r * stride + c + tap)));
      StoreU(largest, tag, out + r * out_stride + c);
    }
  }
}

MapFunction find_quantize(DType to) {
  // Highway's scalar Round is wrong for large values.
  if (HWY_TARGET == HWY_SCALAR) return nullptr;
  if (to == DType::U8) return map_planes<Floats, uint8_t, quantized<uint8_t>, float, float, float>;
  if (to == DType::I8) return map_planes<Floats, int8_t, quantized<int8_t>, float, float, float>;
  return nullptr;
}

template <class T>
constexpr MapFunction requantize_map =
    map_planes<Floats, T, requantized<T>, int32_t, int32_t, float, float, float, float, float>;

MapFunction find_requantize(DType to) {
  if (!find_quantize(to)) return nullptr;
  return to == DType::U8 ? requantize_map<uint8_t> : requantize_map<int8_t>;
}

MapFunction find_dequantize(DType from) {
  switch (from) {
    case DType::U8: return map_planes<Floats, float, dequantized<uint8_t>, uint8_t, float, float>;
    case DType::I8: return map_planes<Floats, float, dequantized<int8_t>, int8_t, float, float>;
    default: return nullptr;
  }
}

template <class T>
MapFunction find_widening(DType to) {
  if (to == DType::I32) return map_planes<Floats, int32_t, to_integers<T>, T>;
  return to == DType::F32 ? map_planes<Floats, float, to_floats<T>, T> : MapFunction{};
}

MapFunction find_convert(DType from, DType to) {
  if (from == DType::U8) return find_widening<uint8_t>(to);
  return from == DType::I8 ? find_widening<int8_t>(to) : MapFunction{};
}

MapFunction find_integer_map(ScalarOp op, DType type) {
  using enum ScalarOp;
  if (type == DType::I32 && op == Add) return integer_map<Add, int32_t>;
  if (type == DType::I32 && op == Sub) return integer_map<Sub, int32_t>;
  if (type == DType::I32 && op == Mul) return integer_map<Mul, int32_t>;
  if (type == DType::I64 && op == Add) return integer_map<Add, int64_t>;
  if (type == DType::I64 && op == Sub) return integer_map<Sub, int64_t>;
  // Bools are 0 or 1.
  if (type == DType::Bool && op == And) return integer_map<And, uint8_t>;
  if (type == DType::Bool && op == Or) return integer_map<Max, uint8_t>;
  if (type == DType::U8 && op == Max) return integer_map<Max, uint8_t>;
  if (type == DType::I8 && op == Max) return integer_map<Max, int8_t>;
  return nullptr;
}

}  // namespace

const CodeMaps* code_maps_table() {
  static constexpr CodeMaps kTable{
      find_quantize,
      find_dequantize,
      map_planes<Floats, float, rescaled, int32_t, int32_t, float, float, float>,
      find_requantize,
      find_convert,
      find_integer_map,
      sum_rows,
      pool_bytes<64>};
  return &kTable;
}

}  // namespace plumb::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plumb::backend::cpu {

HWY_EXPORT(code_maps_table);
const CodeMaps& code_maps() { return *HWY_DYNAMIC_DISPATCH(code_maps_table)(); }

}  // namespace plumb::backend::cpu
#endif
