#pragma once

#include "codegen/codes.cuh"

// op_NAME is the ir::ScalarOp of that name. rough_NAME is a cheaper form for floats, good to about
// 1e-6, for results that end up as halves.

#define FLOAT_OP(name, result) \
  template <class T>           \
  DEVICE auto op_##name(T x) { \
    return result;             \
  }

FLOAT_OP(sqrt, sqrt(x))
FLOAT_OP(rsqrt, T(1) / sqrt(x))
FLOAT_OP(exp, exp(x))
FLOAT_OP(expm1, expm1(x))
FLOAT_OP(log, log(x))
FLOAT_OP(log1p, log1p(x))
FLOAT_OP(erf, erf(x))
FLOAT_OP(sin, sin(x))
FLOAT_OP(cos, cos(x))
FLOAT_OP(tan, tan(x))
FLOAT_OP(asin, asin(x))
FLOAT_OP(acos, acos(x))
FLOAT_OP(atan, atan(x))
FLOAT_OP(sinh, sinh(x))
FLOAT_OP(cosh, cosh(x))
FLOAT_OP(tanh, tanh(x))
FLOAT_OP(asinh, asinh(x))
FLOAT_OP(acosh, acosh(x))
FLOAT_OP(atanh, atanh(x))
FLOAT_OP(sigmoid, T(1) / (T(1) + exp(-x)))
FLOAT_OP(silu, x / (T(1) + exp(-x)))
FLOAT_OP(softplus, (x > 0 ? x : T(0)) + log1p(exp(-fabs(x))))
FLOAT_OP(gelu, T(0.5) * erfc(x * T(-0.70710678118654752)) * x)
FLOAT_OP(gelu_tanh,
         x / (T(1) + exp((T(-0.071354816272600249) * x * x - T(1.5957691216057307)) * x)))
FLOAT_OP(is_nan, x != x)
FLOAT_OP(is_inf, x == highest<T>() || x == lowest<T>())

// An operator that has one meaning on floats and another on integers, whose operands are also
// there as `x` and `y`, unsigned, so that arithmetic wraps.
#define MIXED_OP(name, on_floats, on_integers)          \
  template <class T>                                    \
  DEVICE T op_##name(T a, [[maybe_unused]] T b = T()) { \
    if constexpr (kFloat<T>) {                          \
      return on_floats;                                 \
    } else {                                            \
      [[maybe_unused]] const Unsigned<T> x = a, y = b;  \
      return T(on_integers);                            \
    }                                                   \
  }

// The dividend's sign.
template <class T>
DEVICE T integer_remainder(T a, T b) {
  return b == 0 || (kSigned<T> && b == T(-1)) ? T(0) : T(a % b);
}

template <class T>
DEVICE T with_divisors_sign(T rest, T b) {
  return rest != 0 && (rest < T(0)) != (b < T(0)) ? T(rest + b) : rest;
}

template <class T>
DEVICE T integer_power(T base, T exponent) {
  if (exponent < T(0) && base != T(1) && base != T(-1)) return 0;
  Unsigned<T> result = 1, square = base;
  for (Unsigned<T> bits = exponent; bits != 0; bits >>= 1, square *= square) {
    if (bits & 1) result *= square;
  }
  return T(result);
}

MIXED_OP(neg, -a, 0 - x)
MIXED_OP(abs, fabs(a), a < T(0) ? 0 - x : x)
MIXED_OP(sign, a > 0 ? T(1) : a < 0 ? T(-1) : a, (a > T(0)) - (a < T(0)))
MIXED_OP(floor, floor(a), a)
MIXED_OP(ceil, ceil(a), a)
MIXED_OP(round, rint(a), a)
MIXED_OP(add, a + b, x + y)
MIXED_OP(sub, a - b, x - y)
MIXED_OP(mul, (a * b), (x * y))
MIXED_OP(div, a / b, b == 0 ? T(0) : kSigned<T> && b == T(-1) ? T(0 - x) : T(a / b))
MIXED_OP(rem, fmod(a, b), integer_remainder(a, b))
MIXED_OP(mod, with_divisors_sign(fmod(a, b), b), with_divisors_sign(integer_remainder(a, b), b))
MIXED_OP(pow, pow(a, b), integer_power(a, b))

#define BINARY_OP(name, result)     \
  template <class T>                \
  DEVICE auto op_##name(T a, T b) { \
    return result;                  \
  }

BINARY_OP(and, T(a& b))
BINARY_OP(or, T(a | b))
BINARY_OP(xor, T(a ^ b))
BINARY_OP(shift_left, Unsigned<T>(b) < 8 * sizeof(T) ? T(Unsigned<T>(a) << b) : T(0))
BINARY_OP(shift_right, Unsigned<T>(b) < 8 * sizeof(T) ? T(a >> b) : T(0))
BINARY_OP(min, a < b || a != a ? a : b)
BINARY_OP(max, a > b || a != a ? a : b)
BINARY_OP(equal, a == b)
BINARY_OP(less, a < b)
BINARY_OP(less_equal, a <= b)

#undef FLOAT_OP
#undef MIXED_OP
#undef BINARY_OP

// Where the operands are equal, their bits decide between -0 and 0.
DEVICE double op_min(double a, double b) {
  if (a == b) return __longlong_as_double(__double_as_longlong(a) | __double_as_longlong(b));
  return op_min<double>(a, b);
}
DEVICE double op_max(double a, double b) {
  if (a == b) return __longlong_as_double(__double_as_longlong(a) & __double_as_longlong(b));
  return op_max<double>(a, b);
}
DEVICE float op_min(float a, float b) { return min_or_nan(a, b); }
DEVICE float op_max(float a, float b) { return max_or_nan(a, b); }
DEVICE bool op_not(bool x) { return !x; }

template <class T>
DEVICE T op_not(T x) {
  return T(~x);
}

template <class T>
DEVICE T op_relu(T x) {
  return op_max(x, T(0));
}

template <class T>
DEVICE T op_select(bool condition, T a, T b) {
  return condition ? a : b;
}

// A product that is rounded by itself: the compiler may not fuse it with a sum that follows.
DEVICE float lone_mul(float a, float b) { return __fmul_rn(a, b); }
DEVICE double lone_mul(double a, double b) { return __dmul_rn(a, b); }

// a / b, for a quotient that becomes a code of at most 16 bits. It is correctly rounded wherever a
// code can tell. The division operator has a branch to a routine for extreme operands, and with one
// for each accumulator of an epilogue, ptxas takes ten times as long.
DEVICE float quantizing_div(float a, float b) {
  const float shift = fabsf(b) < 0x1p-60f ? 0x1p64f : fabsf(b) > 0x1p60f ? 0x1p-64f : 1.0f;
  const float x = a * shift, divisor = b * shift;
  const float first = quick_reciprocal(divisor);
  const float reciprocal = fmaf(fmaf(-divisor, first, 1.0f), first, first);
  const float near = x * reciprocal;
  const float nearest = fmaf(fmaf(-near, divisor, x), reciprocal, near);
  // The corrections make NaN of infinities, and lose the sign of a zero.
  return fabsf(nearest) > 0 ? nearest : x * first;
}

DEVICE float rough_div(float a, float b) { return quick_divide(a, b); }
DEVICE float rough_rsqrt(float x) { return rsqrtf(x); }
DEVICE float rough_exp(float x) { return quick_exp2(x * 1.44269504f); }
DEVICE float rough_sigmoid(float x) { return quick_reciprocal(1.0f + rough_exp(-x)); }
DEVICE float rough_silu(float x) { return x * rough_sigmoid(x); }

DEVICE float rough_gelu_tanh(float x) {
  return x * quick_reciprocal(1.0f + quick_exp2((-0.10294324f * x * x - 2.3022082f) * x));
}

// The erf GELU, as max(x, 0) - |x| Q(|x|), where Q is the normal distribution's tail. The
// polynomial is a weighted minimax fit to log2 Q, which gives Q to 2e-7, and to a quarter of an
// fp16 ulp for as far as fp16 can tell the result from 0. At the clamp, Q flushes to 0.
DEVICE float rough_gelu(float x) {
  const float t = fminf(fabsf(x), 14.5f);
  float p = -4.03394537e-07f;
  p = fmaf(p, t, 7.53715005e-06f);
  p = fmaf(p, t, -2.32015938e-05f);
  p = fmaf(p, t, -0.000549818f);
  p = fmaf(p, t, 0.00760915039f);
  p = fmaf(p, t, -0.0528610963f);
  p = fmaf(p, t, -0.459099066f);
  p = fmaf(p, t, -1.15111559f);
  p = fmaf(p, t, -1.0f);
  return fmaf(-t, quick_exp2(p), max_or_nan(x, 0.0f));
}
