#pragma once

#include <string_view>

#include "import/emitter.h"

/// The vocabulary that operators are written in. Unlike the IR's own operators, these take sizes
/// that are not provably equal, and require of the inputs whatever makes them so. Each gives its
/// operand back where it would change nothing.
namespace plumb::import {

using ir::ReduceKind;
using ir::ScalarOp;

Dims concat(Dims first, const Dims& second);
/// first, first + 1, ... up to but not including last.
ir::Axes axis_range(int first, int last);
/// False if the sizes can be equal only where an input is empty, as n and 2n can.
bool may_be_equal(const Size& a, const Size& b);

// ---- Data movement

/// The same tensor under sizes that are required to equal its own.
Expr conform(Expr x, const Dims& dims, std::string_view what);
Expr conform_axis(Expr x, int axis, const Size& extent, std::string_view what);
/// Throws ModelError unless the operand has this rank.
Expr with_rank(Expr x, int rank, std::string_view what);

Expr reshape(Expr x, const Dims& dims);
Expr flatten(Expr x);
Expr unsqueeze(Expr x, int axis);
Expr squeeze(Expr x, int axis);
/// A vector as a tensor of this rank that varies along one axis.
Expr along(Expr vector, int axis, int rank);
Expr transpose(Expr x, const ir::Axes& perm);
Expr move_axis(Expr x, int from, int to);
Expr slice(Expr x, int axis, const Size& start, const Size& extent, int64_t step = 1);
/// One slice, without the axis.
Expr select(Expr x, int axis, const Size& index);
Expr reverse(Expr x, int axis);
Expr concat(Exprs parts, int axis);
Expr stack(const Exprs& parts, int axis);
Expr pad(Expr x, const Dims& before, const Dims& after, Expr fill);
Expr pad_axis(Expr x, int axis, const Size& before, const Size& after, double fill);
/// Along one axis, element i of the `extent` is the operand's at coordinate(i).
Expr remap_axis(Expr x, int axis, const Size& extent,
                const std::function<Size(const Size&)>& coordinate);
Expr gather(Expr x, Expr indices, int axis);
/// One index tensor per axis; they broadcast.
Expr index(Expr x, const Exprs& indices);
/// As GatherElements.
Expr take_along(Expr x, Expr indices, int axis);

/// Broadcasts both ways, as Expand does.
Expr expand(Expr x, const Dims& dims);
/// Broadcasts one way: `x` with every axis 1 or as in `dims`.
Expr fit(Expr x, const Dims& dims, std::string_view what);
/// The operands, with sizes that the IR can broadcast.
Exprs align(Exprs operands);

// ---- Sources

Expr full(Emitter& emitter, DType dtype, const Dims& dims, double value);
/// An I64 vector whose element i is value(i).
Expr tabulate(Emitter& emitter, const Size& extent, const std::function<Size(const Size&)>& value);
/// 0, 1, ... along one axis of a tensor of this rank.
Expr arange(Emitter& emitter, const Size& extent, int axis = 0, int rank = 1);
/// Scalars of the type of `like`.
Expr number(Expr like, double value);
Expr size_as(Expr like, const Size& value);

// ---- Arithmetic

/// From fp32 to a half, this rounds only where the precision of the build stores a half.
Expr cast(Expr x, DType to);
/// A cast that the model asks for, which rounds in every precision.
Expr round_to(Expr x, DType to);
/// The type that coordinates and other delicate values are computed in: F32, or F64 for F64.
DType working_type(DType type);
/// Of two float types, one that holds both.
DType wider(DType a, DType b);

Expr pointwise(ScalarOp op, const Exprs& operands);
Expr reduce(ReduceKind kind, Expr x, ir::Axes axes, bool keep_axes = true);
/// Both have rank 2 or more.
Expr matmul(Expr a, Expr b);
/// Over the last axis: the first k values, and their positions.
Exprs top_k(Expr x, const Size& k, bool largest);

inline Expr operator-(Expr x) { return pointwise(ScalarOp::Neg, {x}); }
inline Expr operator~(Expr x) { return pointwise(ScalarOp::Not, {x}); }
inline Expr operator&(Expr a, Expr b) { return pointwise(ScalarOp::And, {a, b}); }
inline Expr operator|(Expr a, Expr b) { return pointwise(ScalarOp::Or, {a, b}); }
inline Expr operator+(Expr a, Expr b) { return pointwise(ScalarOp::Add, {a, b}); }
inline Expr operator-(Expr a, Expr b) { return pointwise(ScalarOp::Sub, {a, b}); }
inline Expr operator*(Expr a, Expr b) { return pointwise(ScalarOp::Mul, {a, b}); }
inline Expr operator/(Expr a, Expr b) { return pointwise(ScalarOp::Div, {a, b}); }
inline Expr operator<(Expr a, Expr b) { return pointwise(ScalarOp::Less, {a, b}); }
inline Expr operator<=(Expr a, Expr b) { return pointwise(ScalarOp::LessEqual, {a, b}); }
inline Expr operator>(Expr a, Expr b) { return b < a; }
inline Expr operator>=(Expr a, Expr b) { return b <= a; }
inline Expr equal(Expr a, Expr b) { return pointwise(ScalarOp::Equal, {a, b}); }

inline Expr operator+(Expr a, double b) { return b == 0 ? a : a + number(a, b); }
inline Expr operator-(Expr a, double b) { return b == 0 ? a : a - number(a, b); }
inline Expr operator*(Expr a, double b) { return b == 1 ? a : a * number(a, b); }
inline Expr operator/(Expr a, double b) { return b == 1 ? a : a / number(a, b); }
inline Expr operator-(double a, Expr b) { return number(b, a) - b; }
inline Expr operator/(double a, Expr b) { return number(b, a) / b; }
inline Expr operator<(Expr a, double b) { return a < number(a, b); }
inline Expr operator<=(Expr a, double b) { return a <= number(a, b); }
inline Expr operator>(Expr a, double b) { return a > number(a, b); }
inline Expr operator>=(Expr a, double b) { return a >= number(a, b); }
inline Expr equal(Expr a, double b) { return equal(a, number(a, b)); }

inline Expr where(Expr test, Expr yes, Expr no) {
  return pointwise(ScalarOp::Select, {test, yes, no});
}
inline Expr where(Expr test, Expr yes, double no) { return where(test, yes, number(yes, no)); }
inline Expr minimum(Expr a, Expr b) { return pointwise(ScalarOp::Min, {a, b}); }
inline Expr maximum(Expr a, Expr b) { return pointwise(ScalarOp::Max, {a, b}); }
inline Expr maximum(Expr a, double b) { return maximum(a, number(a, b)); }
inline Expr clamp(Expr x, Expr low, Expr high) { return minimum(maximum(x, low), high); }
inline Expr clamp(Expr x, double low, double high) {
  return clamp(x, number(x, low), number(x, high));
}
inline Expr abs(Expr x) { return pointwise(ScalarOp::Abs, {x}); }
inline Expr floor(Expr x) { return pointwise(ScalarOp::Floor, {x}); }
inline Expr ceil(Expr x) { return pointwise(ScalarOp::Ceil, {x}); }
inline Expr round(Expr x) { return pointwise(ScalarOp::Round, {x}); }
inline Expr sqrt(Expr x) { return pointwise(ScalarOp::Sqrt, {x}); }
inline Expr exp(Expr x) { return pointwise(ScalarOp::Exp, {x}); }
inline Expr log(Expr x) { return pointwise(ScalarOp::Log, {x}); }
inline Expr tanh(Expr x) { return pointwise(ScalarOp::Tanh, {x}); }
inline Expr sigmoid(Expr x) { return pointwise(ScalarOp::Sigmoid, {x}); }
inline Expr pow(Expr x, double exponent) {
  return pointwise(ScalarOp::Pow, {x, number(x, exponent)});
}

}  // namespace plumb::import
