#pragma once

#include <cstdint>
#include <string_view>

namespace plumb::ir {

/// Operands share one type (Select's first is Bool), which is the result's unless noted.
/// Integer arithmetic wraps. Every backend gives the same meaning to each.
// clang-format off
enum class ScalarOp : uint8_t {
  Neg, Abs, Sign, Relu,
  Floor, Ceil, Round,             // Round: halves go to even.
  Sqrt, Rsqrt, Exp, Expm1, Log, Log1p, Erf,
  Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh,
  Sigmoid, Silu, Softplus, Gelu, GeluTanh,
  IsNan, IsInf,                   // Give Bool.
  Not, And, Or, Xor,              // Logical on Bool, bitwise on integers.
  ShiftLeft, ShiftRight,          // By the type's width or more: 0.
  Add, Sub, Mul,
  Div,                            // Integers truncate; by zero: 0.
  Rem, Mod,                       // The dividend's sign; the divisor's. Integers by zero: 0.
  Pow,                            // Exact on integers.
  Min, Max,                       // NaN wins, as it does in Relu.
  Equal, Less, LessEqual,         // Give Bool.
  Select,
};
// clang-format on

struct ScalarOpInfo {
  std::string_view name;  ///< "gelu_tanh".
  int arity = 1;
  int cost = 1;  ///< Roughly, in fp32 additions.
  bool commutative = false;
  bool gives_bool = false;
  bool takes_floats = true;
  bool takes_integers = false;
  bool takes_bool = false;
};
const ScalarOpInfo& info(ScalarOp op);

/// Over no elements: Sum 0, Prod 1, Max the type's lowest (-inf), Min its highest, the rest NaN.
/// NaN wins in Max and Min. ArgMax and ArgMin give the first such position, as I64, counted
/// row-major over the reduced axes. Variance is the biased one: never E[x^2] - E[x]^2.
enum class ReduceKind : uint8_t { Sum, Mean, Prod, Max, Min, ArgMax, ArgMin, Variance };
std::string_view to_string(ReduceKind kind);
/// Whether the result is one of the elements, unchanged.
constexpr bool gives_extreme(ReduceKind kind) {
  return kind == ReduceKind::Max || kind == ReduceKind::Min;
}
constexpr bool gives_positions(ReduceKind kind) {
  return kind == ReduceKind::ArgMax || kind == ReduceKind::ArgMin;
}

}  // namespace plumb::ir
