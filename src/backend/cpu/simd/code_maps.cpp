#include <algorithm>
#include <limits>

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

/// An operand of a map whose vectors have as many lanes as D.
template <class D, class T>
class Source {
 public:
  using Tag = hn::Rebind<T, D>;

  HWY_INLINE explicit Source(const Plane& plane)
      : row_(plane.row<T>(0)), stride_(plane.stride), wide_(plane.wide) {}

  HWY_INLINE void next_row() { row_ += stride_; }
  HWY_INLINE hn::Vec<Tag> at(int64_t i) const {
    return wide_ ? LoadU(Tag(), row_ + i) : Set(Tag(), *row_);
  }
  /// For a row that is shorter than a vector. Its last element fills the other lanes.
  HWY_INLINE hn::Vec<Tag> some(int64_t count) const {
    T lanes[hn::MaxLanes(D())];
    for (int64_t i = 0; i < std::ssize(lanes); ++i)
      lanes[i] = row_[wide_ ? std::min(i, count - 1) : 0];
    return LoadU(Tag(), lanes);
  }

 private:
  const T* row_;
  int64_t stride_;
  bool wide_;
};

template <class D, class Out, auto kFunction, class... Sources>
HWY_INLINE void map_sources(Out* out, int64_t stride, Extent extent, Sources... in) {
  const hn::Rebind<Out, D> tag;
  constexpr int64_t kStep = hn::MaxLanes(D());
  const int64_t last = extent.cols - kStep;
  for (int64_t r = 0; r < extent.rows; ++r, out += stride, (in.next_row(), ...)) {
    if (last < 0) {
      Out lanes[kStep];
      StoreU(kFunction(in.some(extent.cols)...), tag, lanes);
      std::copy_n(lanes, extent.cols, out);
      continue;
    }
    // The last vector may overlap the one before it, so it is read before anything is written.
    const auto tail = kFunction(in.at(last)...);
    for (int64_t i = 0; i < last; i += kStep) StoreU(kFunction(in.at(i)...), tag, out + i);
    StoreU(tail, tag, out + last);
  }
}

template <class D, class Out, auto kFunction, class First, class Second = void, class Third = void>
void map_planes(const Plane* in, void* out, int64_t stride, Extent extent) {
  const Source<D, First> first(in[0]);
  auto* results = static_cast<Out*>(out);
  if constexpr (std::is_void_v<Second>) {
    map_sources<D, Out, kFunction>(results, stride, extent, first);
  } else if constexpr (std::is_void_v<Third>) {
    map_sources<D, Out, kFunction>(results, stride, extent, first, Source<D, Second>(in[1]));
  } else {
    map_sources<D, Out, kFunction>(results, stride, extent, first, Source<D, Second>(in[1]),
                                   Source<D, Third>(in[2]));
  }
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
HWY_INLINE Ints whole_numbers(Vec x) { return ConvertTo(Integers(), x); }

template <class T>
HWY_INLINE Codes<T> quantized(Vec x, Vec scale, Vec zero_point) {
  Vec steps = Add(Round(Div(x, scale)), zero_point);
  steps = IfThenElseZero(Eq(steps, steps), steps);
  steps =
      Min(Max(steps, splat(std::numeric_limits<T>::min())), splat(std::numeric_limits<T>::max()));
  return DemoteTo(hn::Rebind<T, Floats>(), whole_numbers(steps));
}

template <class T>
HWY_INLINE Vec dequantized(Codes<T> x, Vec zero_point, Vec scale) {
  return Mul(Sub(to_floats<T>(x), zero_point), scale);
}

HWY_INLINE Vec rescaled(Ints sums, Ints offset, Vec scale) {
  return Mul(ConvertTo(Floats(), Sub(sums, offset)), scale);
}

template <ScalarOp kOp, class D>
HWY_INLINE hn::Vec<D> combined(hn::Vec<D> a, hn::Vec<D> b) {
  if constexpr (kOp == ScalarOp::Add) return Add(a, b);
  if constexpr (kOp == ScalarOp::Sub) return Sub(a, b);
  if constexpr (kOp == ScalarOp::Mul) return Mul(a, b);
  if constexpr (kOp == ScalarOp::Max) return Max(a, b);
}

/// Rows of bytes are often only as long as a layer has channels.
template <ScalarOp kOp, class T, class D = hn::CappedTag<T, 32>>
constexpr MapFunction integer_map = map_planes<D, T, combined<kOp, D>, T, T>;

MapFunction find_quantize(DType to) {
  // Highway's scalar Round is wrong for large values.
  if (HWY_TARGET == HWY_SCALAR) return nullptr;
  if (to == DType::U8) return map_planes<Floats, uint8_t, quantized<uint8_t>, float, float, float>;
  if (to == DType::I8) return map_planes<Floats, int8_t, quantized<int8_t>, float, float, float>;
  return nullptr;
}

MapFunction find_dequantize(DType from) {
  switch (from) {
    case DType::U8: return map_planes<Floats, float, dequantized<uint8_t>, uint8_t, float, float>;
    case DType::I8: return map_planes<Floats, float, dequantized<int8_t>, int8_t, float, float>;
    case DType::I32: return map_planes<Floats, float, rescaled, int32_t, int32_t, float>;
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
  if (from == DType::I8) return find_widening<int8_t>(to);
  const bool truncates = from == DType::F32 && to == DType::I32;
  return truncates ? map_planes<Floats, int32_t, whole_numbers, float> : MapFunction{};
}

MapFunction find_integer_map(ScalarOp op, DType type) {
  using enum ScalarOp;
  if (type == DType::I32 && op == Add) return integer_map<Add, int32_t>;
  if (type == DType::I32 && op == Sub) return integer_map<Sub, int32_t>;
  if (type == DType::I32 && op == Mul) return integer_map<Mul, int32_t>;
  if (type == DType::U8 && op == Max) return integer_map<Max, uint8_t>;
  if (type == DType::I8 && op == Max) return integer_map<Max, int8_t>;
  return nullptr;
}

}  // namespace

const CodeMaps* code_maps_table() {
  static constexpr CodeMaps kTable{find_quantize, find_dequantize, find_convert, find_integer_map};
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
