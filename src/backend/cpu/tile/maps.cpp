#include "backend/cpu/tile/maps.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>

#include "backend/cpu/simd/codes.h"
#include "backend/cpu/task.h"
#include "ir/extrema.h"

namespace plumb::backend::cpu {
namespace {

using ir::ScalarOp;

/// Comparisons give bytes; everything else, the operands' type.
template <class T, class F>
void map_points(const Plane* in, void* out, int64_t stride, Extent extent) {
  constexpr int kLast = std::is_invocable_v<F, T> ? 0 : 1;
  const auto compute = [](T a, T b) {
    if constexpr (kLast == 0) {
      return F{}(a);
    } else {
      return F{}(a, b);
    }
  };
  using Result = std::conditional_t<std::is_same_v<decltype(compute(0, 0)), bool>, uint8_t, T>;
  const int64_t a_step = in[0].wide;
  const int64_t b_step = in[kLast].wide;
  for (int64_t r = 0; r < extent.rows; ++r) {
    const T* a = in[0].row<T>(r);
    const T* b = in[kLast].row<T>(r);
    Result* row = static_cast<Result*>(out) + r * stride;
    for (int64_t c = 0; c < extent.cols; ++c, a += a_step, b += b_step) {
      row[c] = static_cast<Result>(compute(*a, *b));
    }
  }
}

template <class T, class F>
MapFunction map_of(F) {
  return map_points<T, F>;
}

template <class T>
void select(const Plane* in, void* out, int64_t stride, Extent extent) {
  for (int64_t r = 0; r < extent.rows; ++r) {
    const Plane flags{in[0].row<uint8_t>(r), 0, in[0].wide};
    const Plane a{in[1].row<T>(r), 0, in[1].wide};
    const Plane b{in[2].row<T>(r), 0, in[2].wide};
    if (!flags.wide) {
      const Plane& chosen = flags.at<uint8_t>(0, 0) ? a : b;
      T* row = static_cast<T*>(out) + r * stride;
      if (!chosen.wide) std::fill_n(row, extent.cols, chosen.at<T>(0, 0));
      if (chosen.wide) std::memmove(row, chosen.data, extent.cols * sizeof(T));
      continue;
    }
    // Both are loaded, so that the choice takes no branch.
    const T* x = a.row<T>(0);
    const T* y = b.row<T>(0);
    T* row = static_cast<T*>(out) + r * stride;
    for (int64_t c = 0; c < extent.cols; ++c, x += a.wide, y += b.wide) {
      const T both[] = {*y, *x};
      row[c] = both[flags.row<uint8_t>(0)[c] != 0];
    }
  }
}

/// Gives a remainder the divisor's sign.
template <class T>
T floored(T remainder, T divisor) {
  return remainder != 0 && (remainder < T{}) != (divisor < T{}) ? remainder + divisor : remainder;
}

template <class T>
MapFunction ordering_map(ScalarOp op) {
  switch (op) {
    case ScalarOp::Sign: return map_of<T>([](T x) -> T { return x > 0 ? 1 : x < T{} ? -1 : x; });
    case ScalarOp::Relu: return map_of<T>([](T x) -> T { return x <= T{} ? 0 : x; });
    case ScalarOp::Min: return map_of<T>([](T a, T b) { return ir::ieee_minimum(a, b); });
    case ScalarOp::Max: return map_of<T>([](T a, T b) { return ir::ieee_maximum(a, b); });
    case ScalarOp::Equal: return map_of<T>([](T a, T b) { return a == b; });
    case ScalarOp::Less: return map_of<T>([](T a, T b) { return a < b; });
    case ScalarOp::LessEqual: return map_of<T>([](T a, T b) { return a <= b; });
    case ScalarOp::Select: return select<T>;
    default: fail_internal("an operator does not apply to its operands' type");
  }
}

double sigmoid(double x) {
  const double small = std::exp(-std::abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

/// Those that F32 has in vectors.
MapFunction double_map(ScalarOp op) {
  using T = double;
  using std::numbers::sqrt2, std::numbers::inv_sqrtpi;
  switch (op) {
    case ScalarOp::Neg: return map_of<T>([](T x) { return -x; });
    case ScalarOp::Abs: return map_of<T>([](T x) { return std::abs(x); });
    case ScalarOp::Sqrt: return map_of<T>([](T x) { return std::sqrt(x); });
    case ScalarOp::Rsqrt: return map_of<T>([](T x) { return 1 / std::sqrt(x); });
    case ScalarOp::Exp: return map_of<T>([](T x) { return std::exp(x); });
    case ScalarOp::Erf: return map_of<T>([](T x) { return std::erf(x); });
    case ScalarOp::Tanh: return map_of<T>([](T x) { return std::tanh(x); });
    case ScalarOp::Sigmoid: return map_of<T>([](T x) { return sigmoid(x); });
    case ScalarOp::Silu: return map_of<T>([](T x) { return x * sigmoid(x); });
    case ScalarOp::Softplus:
      return map_of<T>([](T x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); });
    case ScalarOp::Gelu: return map_of<T>([](T x) { return 0.5 * x * std::erfc(-x / sqrt2); });
    case ScalarOp::GeluTanh:
      return map_of<T>(
          [](T x) { return x * sigmoid(2 * sqrt2 * inv_sqrtpi * x * (1 + 0.044715 * x * x)); });
    case ScalarOp::Add: return map_of<T>([](T a, T b) { return a + b; });
    case ScalarOp::Sub: return map_of<T>([](T a, T b) { return a - b; });
    case ScalarOp::Mul: return map_of<T>([](T a, T b) { return a * b; });
    case ScalarOp::Div: return map_of<T>([](T a, T b) { return a / b; });
    default: return nullptr;
  }
}

template <class T>
MapFunction float_map(ScalarOp op) {
  switch (op) {
    case ScalarOp::Floor: return map_of<T>([](T x) { return std::floor(x); });
    case ScalarOp::Ceil: return map_of<T>([](T x) { return std::ceil(x); });
    case ScalarOp::Round: return map_of<T>([](T x) { return std::rint(x); });
    case ScalarOp::Expm1: return map_of<T>([](T x) { return std::expm1(x); });
    case ScalarOp::Log: return map_of<T>([](T x) { return std::log(x); });
    case ScalarOp::Log1p: return map_of<T>([](T x) { return std::log1p(x); });
    case ScalarOp::Sin: return map_of<T>([](T x) { return std::sin(x); });
    case ScalarOp::Cos: return map_of<T>([](T x) { return std::cos(x); });
    case ScalarOp::Tan: return map_of<T>([](T x) { return std::tan(x); });
    case ScalarOp::Asin: return map_of<T>([](T x) { return std::asin(x); });
    case ScalarOp::Acos: return map_of<T>([](T x) { return std::acos(x); });
    case ScalarOp::Atan: return map_of<T>([](T x) { return std::atan(x); });
    case ScalarOp::Sinh: return map_of<T>([](T x) { return std::sinh(x); });
    case ScalarOp::Cosh: return map_of<T>([](T x) { return std::cosh(x); });
    case ScalarOp::Asinh: return map_of<T>([](T x) { return std::asinh(x); });
    case ScalarOp::Acosh: return map_of<T>([](T x) { return std::acosh(x); });
    case ScalarOp::Atanh: return map_of<T>([](T x) { return std::atanh(x); });
    case ScalarOp::IsNan: return map_of<T>([](T x) { return std::isnan(x); });
    case ScalarOp::IsInf: return map_of<T>([](T x) { return std::isinf(x); });
    case ScalarOp::Rem: return map_of<T>([](T a, T b) { return std::fmod(a, b); });
    case ScalarOp::Mod: return map_of<T>([](T a, T b) { return floored(std::fmod(a, b), b); });
    case ScalarOp::Pow: return map_of<T>([](T a, T b) { return std::pow(a, b); });
    default: return ordering_map<T>(op);
  }
}

/// Unsigned arithmetic wraps, and its low bits are those of any narrower type.
constexpr uint64_t bits(auto x) { return static_cast<uint64_t>(x); }

template <class T>
bool is_minus_one(T x) {
  return std::is_signed_v<T> && x == static_cast<T>(-1);
}

// Dividing the lowest value by -1 would trap.
template <class T>
T quotient(T a, T b) {
  return b == 0 ? 0 : is_minus_one(b) ? static_cast<T>(0 - bits(a)) : a / b;
}
template <class T>
T remainder(T a, T b) {
  return b == 0 || is_minus_one(b) ? 0 : a % b;
}

template <class T>
uint64_t power(T base, T exponent) {
  if (exponent < T{} && base != 1 && !is_minus_one(base)) return 0;
  uint64_t result = 1;
  uint64_t square = bits(base);
  for (uint64_t rest = bits(exponent); rest != 0; rest >>= 1, square *= square) {
    if (rest & 1) result *= square;
  }
  return result;
}

/// Those whose bits do not depend on the sign, so that only unsigned types need them.
template <class T>
MapFunction wrapping_map(ScalarOp op) {
  switch (op) {
    case ScalarOp::Neg: return map_of<T>([](T x) { return 0 - bits(x); });
    case ScalarOp::Not: return map_of<T>([](T x) { return ~bits(x); });
    case ScalarOp::And: return map_of<T>([](T a, T b) { return a & b; });
    case ScalarOp::Or: return map_of<T>([](T a, T b) { return a | b; });
    case ScalarOp::Xor: return map_of<T>([](T a, T b) { return a ^ b; });
    case ScalarOp::ShiftLeft:
      return map_of<T>([](T a, T b) { return b < 8 * sizeof(T) ? bits(a) << b : 0; });
    case ScalarOp::Add: return map_of<T>([](T a, T b) { return bits(a) + bits(b); });
    case ScalarOp::Sub: return map_of<T>([](T a, T b) { return bits(a) - bits(b); });
    case ScalarOp::Mul: return map_of<T>([](T a, T b) { return bits(a) * bits(b); });
    default: return nullptr;
  }
}

template <class T>
MapFunction integer_map(ScalarOp op) {
  if (const MapFunction map = wrapping_map<std::make_unsigned_t<T>>(op)) return map;
  switch (op) {
    case ScalarOp::Abs: return map_of<T>([](T x) { return x < T{} ? 0 - bits(x) : bits(x); });
    case ScalarOp::ShiftRight:
      return map_of<T>([](T a, T b) { return bits(b) < 8 * sizeof(T) ? a >> b : 0; });
    case ScalarOp::Div: return map_of<T>([](T a, T b) { return quotient(a, b); });
    case ScalarOp::Rem: return map_of<T>([](T a, T b) { return remainder(a, b); });
    case ScalarOp::Mod: return map_of<T>([](T a, T b) { return floored(remainder(a, b), b); });
    case ScalarOp::Pow: return map_of<T>([](T a, T b) { return power(a, b); });
    default: return ordering_map<T>(op);
  }
}

/// Most divisors of indices are a power of two, as in upsampling, and a shift is far quicker.
template <bool kRemainder>
void divide_indices(const Plane* in, void* out, int64_t stride, Extent extent) {
  const auto divisor = in[1].at<int64_t>(0, 0);
  if (in[1].within(extent).count() == 1 && divisor > 0 && std::has_single_bit(bits(divisor))) {
    const int64_t operand = kRemainder ? divisor - 1 : std::countr_zero(bits(divisor));
    const Plane planes[] = {in[0], {&operand}};
    return map_of<int64_t>([](int64_t a, int64_t b) { return kRemainder ? a & b : a >> b; })(
        planes, out, stride, extent);
  }
  map_of<int64_t>([](int64_t a, int64_t b) {
    const int64_t rest = remainder(a, b);
    return kRemainder ? floored(rest, b) : quotient(a, b) - (rest != 0 && (a < 0) != (b < 0));
  })(in, out, stride, extent);
}

}  // namespace

MapFunction find_map(ScalarOp op, DType type) {
  if (is_float(type)) {
    const bool single = type == DType::F32;
    if (const MapFunction map = single ? vector_maps().find(op) : double_map(op)) return map;
    return single ? float_map<float>(op) : float_map<double>(op);
  }
  if (const MapFunction map = code_maps().find(op, type)) return map;
  if (type == DType::Bool && op == ScalarOp::Not) {
    return map_of<uint8_t>([](uint8_t x) { return x == 0; });
  }
  if (type == DType::Bool && op == ScalarOp::Add) op = ScalarOp::Or;
  return with_integer_type(type, [&]<class T>(T) { return integer_map<T>(op); });
}

MapFunction floor_division_map() { return divide_indices<false>; }
MapFunction floor_remainder_map() { return divide_indices<true>; }

Extent joint_extent(std::span<const Plane> operands, Extent extent) {
  Extent joint;
  for (const Plane& operand : operands) {
    if (operand.stride != 0) joint.rows = extent.rows;
    if (operand.wide) joint.cols = extent.cols;
  }
  return joint;
}

void apply(MapFunction map, std::span<const Plane> operands, void* out, int64_t out_stride,
           Extent extent) {
  bool flat = extent.rows > 1 && out_stride == extent.cols;
  std::array<Plane, kMostOperands> flattened;
  for (size_t i = 0; flat && i < operands.size(); ++i) {
    const Plane& x = operands[i];
    const bool wide = x.wide && extent.cols > 1;
    flat = x.stride == 0 ? !wide : x.stride == extent.cols && (wide || extent.cols == 1);
    flattened[i] = {x.data, 0, x.stride != 0};
  }
  if (flat) return map(flattened.data(), out, 0, {1, extent.count()});
  map(operands.data(), out, out_stride, extent);
}

void expand(Plane x, DType type, void* out, int64_t out_stride, Extent extent) {
  if (x.stride == (x.wide ? extent.cols : 0) && out_stride == extent.cols)
    extent = {1, extent.count()};
  if (x.wide && extent.rows > 1 && byte_size(type) == sizeof(float)) {
    return vector_maps().copy_rows({x.row<float>(0), x.stride}, nullptr, static_cast<float*>(out),
                                   out_stride, extent);
  }
  with_bits_of(type, [&]<class T>(T) {
    for (int64_t r = 0; r < extent.rows; ++r) {
      T* row = static_cast<T*>(out) + r * out_stride;
      if (x.wide) {
        std::memcpy(row, x.row<T>(r), extent.cols * sizeof(T));
      } else if (*x.row<T>(r) == 0) {
        std::memset(row, 0, extent.cols * sizeof(T));
      } else {
        std::fill_n(row, extent.cols, *x.row<T>(r));
      }
    }
  });
}

Plane convert_plane(Plane x, DType from, DType to, void* out, Extent extent) {
  extent = x.within(extent);
  const Plane result = Plane::dense(out, extent);
  if (x.stride == extent.cols) extent = {1, extent.count()};
  const int64_t in_bytes = x.stride * static_cast<int64_t>(byte_size(from));
  const int64_t out_bytes = extent.cols * static_cast<int64_t>(byte_size(to));
  for (int64_t r = 0; r < extent.rows; ++r) {
    convert(from, advance(x.data, r * in_bytes), to, advance(out, r * out_bytes), extent.cols);
  }
  return result;
}

}  // namespace plumb::backend::cpu
