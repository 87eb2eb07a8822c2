#include "ir/scalar_op.h"

#include <array>
#include <cstddef>

namespace plumb::ir {
namespace {

enum Trait : unsigned {
  kFloats = 1,
  kIntegers = 2,
  kBool = 4,
  kCommutative = 8,
  kGivesBool = 16,
  kNumbers = kFloats | kIntegers,
  kBits = kIntegers | kBool,
  kAnyType = kNumbers | kBool,
};

struct Row {
  ScalarOp op;
  ScalarOpInfo info;

  constexpr Row(ScalarOp op, std::string_view name, int arity, int cost, unsigned traits = kFloats)
      : op(op),
        info{.name = name,
             .arity = arity,
             .cost = cost,
             .commutative = (traits & kCommutative) != 0,
             .gives_bool = (traits & kGivesBool) != 0,
             .takes_floats = (traits & kFloats) != 0,
             .takes_integers = (traits & kIntegers) != 0,
             .takes_bool = (traits & kBool) != 0} {}
};

using enum ScalarOp;
constexpr std::array kRows = {
    Row(Neg, "neg", 1, 1, kNumbers),
    Row(Abs, "abs", 1, 1, kNumbers),
    Row(Sign, "sign", 1, 2, kNumbers),
    Row(Relu, "relu", 1, 1, kNumbers),
    Row(Floor, "floor", 1, 1),
    Row(Ceil, "ceil", 1, 1),
    Row(Round, "round", 1, 1),
    Row(Sqrt, "sqrt", 1, 8),
    Row(Rsqrt, "rsqrt", 1, 8),
    Row(Exp, "exp", 1, 10),
    Row(Expm1, "expm1", 1, 16),
    Row(Log, "log", 1, 16),
    Row(Log1p, "log1p", 1, 20),
    Row(Erf, "erf", 1, 20),
    Row(Sin, "sin", 1, 24),
    Row(Cos, "cos", 1, 24),
    Row(Tan, "tan", 1, 32),
    Row(Asin, "asin", 1, 24),
    Row(Acos, "acos", 1, 24),
    Row(Atan, "atan", 1, 24),
    Row(Sinh, "sinh", 1, 24),
    Row(Cosh, "cosh", 1, 20),
    Row(Tanh, "tanh", 1, 16),
    Row(Asinh, "asinh", 1, 32),
    Row(Acosh, "acosh", 1, 32),
    Row(Atanh, "atanh", 1, 28),
    Row(Sigmoid, "sigmoid", 1, 16),
    Row(Silu, "silu", 1, 16),
    Row(Softplus, "softplus", 1, 32),
    Row(Gelu, "gelu", 1, 24),
    Row(GeluTanh, "gelu_tanh", 1, 22),
    Row(IsNan, "is_nan", 1, 1, kFloats | kGivesBool),
    Row(IsInf, "is_inf", 1, 1, kFloats | kGivesBool),
    Row(Not, "not", 1, 1, kBits),
    Row(And, "and", 2, 1, kBits | kCommutative),
    Row(Or, "or", 2, 1, kBits | kCommutative),
    Row(Xor, "xor", 2, 1, kBits | kCommutative),
    Row(ShiftLeft, "shift_left", 2, 2, kIntegers),
    Row(ShiftRight, "shift_right", 2, 2, kIntegers),
    Row(Add, "add", 2, 1, kNumbers | kCommutative),
    Row(Sub, "sub", 2, 1, kNumbers),
    Row(Mul, "mul", 2, 1, kNumbers | kCommutative),
    Row(Div, "div", 2, 8, kNumbers),
    Row(Rem, "rem", 2, 24, kNumbers),
    Row(Mod, "mod", 2, 26, kNumbers),
    Row(Pow, "pow", 2, 48, kNumbers),
    Row(Min, "min", 2, 1, kAnyType | kCommutative),
    Row(Max, "max", 2, 1, kAnyType | kCommutative),
    Row(Equal, "equal", 2, 1, kAnyType | kCommutative | kGivesBool),
    Row(Less, "less", 2, 1, kNumbers | kGivesBool),
    Row(LessEqual, "less_equal", 2, 1, kNumbers | kGivesBool),
    Row(Select, "select", 3, 1, kAnyType),
};

constexpr bool rows_follow_the_enum() {
  for (size_t i = 0; i < kRows.size(); ++i)
    if (static_cast<size_t>(kRows[i].op) != i) return false;
  return kRows.back().op == Select;
}
static_assert(rows_follow_the_enum());

}  // namespace

const ScalarOpInfo& info(ScalarOp op) { return kRows[static_cast<size_t>(op)].info; }

std::string_view to_string(ReduceKind kind) {
  static constexpr std::array<std::string_view, 8> kNames = {
      "sum", "mean", "prod", "max", "min", "arg_max", "arg_min", "variance"};
  return kNames[static_cast<size_t>(kind)];
}

}  // namespace plumb::ir
