#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "core/fail.h"
#include "core/parallel.h"
#include "ir/evaluate.h"
#include "ir/extrema.h"
#include "ir/strided.h"

/// Arithmetic is done in double, int64_t or uint64_t. Integers then wrap to their own width.
namespace plumb::ir::host {
namespace {

using enum ScalarOp;

template <class F>
Tensor in_wide_type(DType dtype, const F& body) {
  if (is_float(dtype)) return body(double{});
  return is_unsigned(dtype) ? body(uint64_t{}) : body(int64_t{});
}

Tensor declared(const Tensor& wide, DType dtype) { return is_float(dtype) ? wide : wide.to(dtype); }

double sigmoid(double x) {
  return x >= 0 ? 1 / (1 + std::exp(-x)) : std::exp(x) / (1 + std::exp(x));
}

double gelu_tanh(double x) {
  return x * sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
}

double floored_mod(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double scalar(ScalarOp op, double a, double b, DType) {
  switch (op) {
    case Neg: return -a;
    case Abs: return std::abs(a);
    case Sign: return a > 0 ? 1 : a < 0 ? -1 : a;
    case Relu: return a <= 0 ? 0 : a;
    case Floor: return std::floor(a);
    case Ceil: return std::ceil(a);
    case Round: return std::nearbyint(a);
    case Sqrt: return std::sqrt(a);
    case Rsqrt: return 1 / std::sqrt(a);
    case Exp: return std::exp(a);
    case Expm1: return std::expm1(a);
    case Log: return std::log(a);
    case Log1p: return std::log1p(a);
    case Erf: return std::erf(a);
    case Sin: return std::sin(a);
    case Cos: return std::cos(a);
    case Tan: return std::tan(a);
    case Asin: return std::asin(a);
    case Acos: return std::acos(a);
    case Atan: return std::atan(a);
    case Sinh: return std::sinh(a);
    case Cosh: return std::cosh(a);
    case Tanh: return std::tanh(a);
    case Asinh: return std::asinh(a);
    case Acosh: return std::acosh(a);
    case Atanh: return std::atanh(a);
    case Sigmoid: return sigmoid(a);
    case Silu: return a * sigmoid(a);
    case Softplus: return (a < 0 ? 0 : a) + std::log1p(std::exp(-std::abs(a)));
    case Gelu: return 0.5 * a * std::erfc(-a / std::numbers::sqrt2);
    case GeluTanh: return gelu_tanh(a);
    case IsNan: return std::isnan(a);
    case IsInf: return std::isinf(a);
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return a * b;
    case Div: return a / b;
    case Rem: return std::fmod(a, b);
    case Mod: return floored_mod(a, b);
    case Pow: return std::pow(a, b);
    case Min: return ieee_minimum(a, b);
    case Max: return ieee_maximum(a, b);
    case Equal: return a == b;
    case Less: return a < b;
    case LessEqual: return a <= b;
    default: fail_internal("a float operator");
  }
}

template <std::integral T>
T power(T base, T exponent) {
  if (std::cmp_less(exponent, 0) && base != 1 && base != T(-1)) return 0;
  uint64_t result = 1, square = base;
  for (uint64_t rest = exponent; rest != 0; rest >>= 1, square *= square)
    if (rest & 1) result *= square;
  return static_cast<T>(result);
}

template <std::integral T>
T scalar(ScalarOp op, T a, T b, DType dtype) {
  const uint64_t x = a, y = b;  // Unsigned arithmetic wraps.
  const bool negative = std::cmp_less(a, 0);
  const bool by_minus_one = std::cmp_equal(b, -1);  // Would trap on the lowest int64.
  const bool shifts_all_out = y >= 8 * byte_size(dtype);
  switch (op) {
    case Neg: return -x;
    case Abs: return negative ? -x : x;
    case Sign: return negative ? -1 : a != 0;
    case Relu: return negative ? 0 : a;
    case Not: return dtype == DType::Bool ? x ^ 1 : ~x;
    case And: return x & y;
    case Or: return x | y;
    case Xor: return x ^ y;
    case ShiftLeft: return shifts_all_out ? 0 : x << y;
    case ShiftRight: return shifts_all_out ? 0 : a >> y;
    case Add: return x + y;
    case Sub: return x - y;
    case Mul: return x * y;
    case Div: return b == 0 ? 0 : by_minus_one ? -x : a / b;
    case Rem: return b == 0 || by_minus_one ? 0 : a % b;
    case Mod: {
      const T rest = scalar(Rem, a, b, dtype);
      return rest != 0 && std::cmp_less(rest, 0) != std::cmp_less(b, 0) ? rest + b : rest;
    }
    case Pow: return power(a, b);
    case Min: return std::min(a, b);
    case Max: return std::max(a, b);
    case Equal: return a == b;
    case Less: return a < b;
    case LessEqual: return a <= b;
    default: fail_internal("an integer operator");
  }
}

template <class T>
void apply(ScalarOp op, DType dtype, const std::vector<Tensor>& parts, std::span<T> out) {
  const auto a = parts.front().values<T>(), b = parts.back().values<T>();
  if (op == Select) {
    const auto chosen = parts[1].values<T>();
    for (size_t i = 0; i < out.size(); ++i) out[i] = a[i] != 0 ? chosen[i] : b[i];
  } else if (op == Mul && std::is_floating_point_v<T>) {  // What whole weights go through.
    for (size_t i = 0; i < out.size(); ++i) out[i] = a[i] * b[i];
  } else {
    for (size_t i = 0; i < out.size(); ++i) out[i] = scalar(op, a[i], b[i], dtype);
  }
}

template <class T>
T lowest_or_highest(bool highest, DType dtype) {
  if constexpr (std::is_floating_point_v<T>) {
    return highest ? INFINITY : -INFINITY;
  } else {
    if (dtype == DType::Bool) return highest;
    const T top = std::numeric_limits<T>::max() >> (64 - 8 * byte_size(dtype));
    return highest ? top : std::is_signed_v<T> ? ~top : 0;
  }
}

template <class T>
T accumulate(ScalarOp op, T total, std::span<const T> row, DType dtype) {
  for (const T value : row) total = scalar(op, total, value, dtype);
  return total;
}

template <class T>
T reduce_row(ReduceKind kind, std::span<const T> row, DType dtype) {
  const auto count = static_cast<T>(row.size());
  switch (kind) {
    case ReduceKind::Sum: return accumulate<T>(Add, 0, row, dtype);
    case ReduceKind::Prod: return accumulate<T>(Mul, 1, row, dtype);
    case ReduceKind::Max: return accumulate(Max, lowest_or_highest<T>(false, dtype), row, dtype);
    case ReduceKind::Min: return accumulate(Min, lowest_or_highest<T>(true, dtype), row, dtype);
    case ReduceKind::Mean: return scalar(Div, accumulate<T>(Add, 0, row, dtype), count, dtype);
    case ReduceKind::Variance: {
      const T mean = reduce_row(ReduceKind::Mean, row, dtype);
      T squares = 0;
      for (const T value : row) squares += (value - mean) * (value - mean);
      return scalar(Div, squares, count, dtype);
    }
    default: {
      const T best =
          reduce_row(kind == ReduceKind::ArgMax ? ReduceKind::Max : ReduceKind::Min, row, dtype);
      return std::ranges::find_if(row, [&](T v) { return v == best || std::isnan(v); }) -
             row.begin();
    }
  }
}

}  // namespace

Tensor compute(const Elementwise& op, const Call& call) {
  const DType dtype = call.operands.back().dtype();
  std::vector<Strided> views;
  for (const Tensor& operand : call.operands)
    views.push_back(Strided::broadcast(operand, call.shape));
  return in_wide_type(dtype, [&]<class T>(T) {
    Tensor result = Tensor::uninitialized(dtype_of<T>(), call.shape);
    in_chunks(result.count(), [&](int64_t begin, int64_t end) {
      std::vector<Tensor> parts;
      parts.reserve(views.size());
      for (const Strided& view : views) parts.push_back(view.read(begin, end, dtype_of<T>()));
      apply(op.op, dtype, parts, result.values<T>().subspan(begin, end - begin));
    });
    return declared(result, call.dtype);
  });
}

Tensor compute(const Reduce& op, const Call& call) {
  const Tensor& x = call.operands[0];
  Axes reduced_last;
  for (int axis = 0; axis < x.rank(); ++axis)
    if (!std::ranges::binary_search(op.axes, axis)) reduced_last.push_back(axis);
  reduced_last.insert(reduced_last.end(), op.axes.begin(), op.axes.end());
  return in_wide_type(x.dtype(), [&]<class T>(T) {
    const Tensor rows = Strided::transposed(x, reduced_last).copy().to(dtype_of<T>());
    Tensor result = Tensor::uninitialized(dtype_of<T>(), call.shape);
    const int64_t length = rows.count() / result.count();
    const auto in = rows.values<T>();
    const auto out = result.values<T>();
    parallel_for(result.count(), (1 << 14) / (length + 1) + 1, [&](int64_t row, int64_t end) {
      for (; row < end; ++row)
        out[row] = reduce_row(op.kind, in.subspan(row * length, length), x.dtype());
    });
    return declared(result, call.dtype);
  });
}

Tensor compute(const Scan& op, const Call& call) {
  const int64_t inner = strides_of(call.shape)[op.axis], length = call.shape[op.axis];
  const ScalarOp step = op.kind == ReduceKind::Sum ? Add : Mul;
  return in_wide_type(call.dtype, [&]<class T>(T) {
    Tensor result = call.operands[0].to(dtype_of<T>()).clone();
    const auto out = result.values<T>();
    for (int64_t i = 0; i < result.count(); ++i)
      if (i / inner % length != 0) out[i] = scalar(step, out[i - inner], out[i], call.dtype);
    return declared(result, call.dtype);
  });
}

Tensor compute(const Scatter& op, const Call& call) {
  const ScalarOp meet = op.kind == ScatterKind::Add   ? Add
                        : op.kind == ScatterKind::Mul ? Mul
                        : op.kind == ScatterKind::Max ? Max
                                                      : Min;
  const auto rows = call.operands[1].values<int64_t>();
  const int64_t width = call.shape[1];
  return in_wide_type(call.dtype, [&]<class T>(T) {
    Tensor result = call.operands[0].to(dtype_of<T>()).clone();
    const Tensor updates = call.operands[2].to(dtype_of<T>());
    const T* update = updates.values<T>().data();
    for (const int64_t row : rows) {
      ensure(row >= 0 && row < call.shape[0], "scattered rows are in range");
      for (T& value : result.values<T>().subspan(row * width, width)) {
        value =
            op.kind == ScatterKind::Replace ? *update : scalar(meet, value, *update, call.dtype);
        ++update;
      }
    }
    return declared(result, call.dtype);
  });
}

Tensor compute(const MatMul&, const Call& call) {
  const int64_t m = call.shape.end()[-2], n = call.shape.back();
  const int64_t k = call.operands[0].shape().back();
  const auto batched = [&](const Tensor& x, DType dtype) {
    Shape shape = call.shape;
    std::copy(x.shape().end() - 2, x.shape().end(), shape.end() - 2);
    return Strided::broadcast(x, shape).copy().to(dtype);
  };
  const auto multiply = [&]<class T>(T) {
    const Tensor left = batched(call.operands[0], dtype_of<T>());
    const Tensor right = batched(call.operands[1], dtype_of<T>());
    Tensor result(dtype_of<T>(), call.shape);
    const T *a = left.values<T>().data(), *b = right.values<T>().data();
    T* out = result.values<T>().data();
    parallel_for(result.count() / n, (1 << 16) / (k * n + 1) + 1, [&](int64_t row, int64_t end) {
      for (; row < end; ++row)
        for (int64_t i = 0; i < k; ++i)
          for (int64_t j = 0; j < n; ++j)
            out[row * n + j] += a[row * k + i] * b[(row / m * k + i) * n + j];
    });
    return declared(result, call.dtype);
  };
  return is_float(call.dtype) ? multiply(double{}) : multiply(uint64_t{});
}

}  // namespace plumb::ir::host
