#include <algorithm>

#include "import/operators.h"

namespace plumb::import {
namespace {

/// Reduces `axes`, which may be none, and keeps them with extent 1.
using Formula = Expr (*)(Expr x, const ir::Axes& axes);

Expr drop_axes(const Call& c, Expr y, const ir::Axes& axes) {
  if (c.flag("keepdims", true)) return y;
  Dims kept;
  for (int axis = 0; axis < y.rank(); ++axis)
    if (std::ranges::count(axes, axis) == 0) kept.push_back(y.dim(axis));
  return reshape(y, kept);
}

template <Formula formula, int axes_are_input_from = 18>
Operands reduction(const Call& c) {
  const Expr x = c.input(0);
  ir::Axes axes;
  for (const int64_t axis : c.fixed_list("axes", 1, axes_are_input_from).value_or(Shape{}))
    axes.push_back(normalize_axis(axis, x.rank()));
  if (axes.empty() && !c.flag("noop_with_empty_axes")) axes = axis_range(0, x.rank());
  return {drop_axes(c, cast(formula(x, axes), x.dtype()), axes)};
}

template <ReduceKind kind>
Expr plain_reduction(Expr x, const ir::Axes& axes) {
  return reduce(kind, x, axes);
}

/// In a type where squares and exponentials have room.
Expr widened(Expr x) { return cast(x, is_float(x.dtype()) ? working_type(x.dtype()) : DType::F64); }

Expr mean(Expr x, const ir::Axes& axes) {
  return reduce(ReduceKind::Mean, is_float(x.dtype()) ? x : widened(x), axes);
}
Expr l1(Expr x, const ir::Axes& axes) { return reduce(ReduceKind::Sum, abs(x), axes); }
Expr sum_square(Expr x, const ir::Axes& axes) { return reduce(ReduceKind::Sum, x * x, axes); }
Expr l2(Expr x, const ir::Axes& axes) { return sqrt(sum_square(widened(x), axes)); }
Expr log_sum(Expr x, const ir::Axes& axes) {
  return log(reduce(ReduceKind::Sum, widened(x), axes));
}

Expr log_sum_exp(Expr x, const ir::Axes& axes) {
  x = widened(x);
  const Expr largest = reduce(ReduceKind::Max, x, axes);
  const Expr shift = where(~pointwise(ScalarOp::IsInf, {largest}), largest, 0);
  return log(reduce(ReduceKind::Sum, exp(x - shift), axes)) + shift;
}

template <ReduceKind kind>
Operands position_of(const Call& c) {
  const Expr x = c.input(0);
  const int axis = c.axis(x.rank(), 0);
  const Expr position = c.flag("select_last_index") ? c.emitter().size(x.dim(axis) - 1) -
                                                          reduce(kind, reverse(x, axis), {axis})
                                                    : reduce(kind, x, {axis});
  return {drop_axes(c, position, {axis})};
}

template <ReduceKind kind>
Operands cumulative(const Call& c) {
  Expr x = c.input(0);
  const int axis =
      normalize_axis(c.emitter().integers(reshape(c.input(1), {}), "the axis")[0], x.rank());
  if (c.flag("reverse")) x = reverse(x, axis);
  if (c.flag("exclusive"))
    x = slice(pad_axis(x, axis, 1, 0, kind == ReduceKind::Prod ? 1 : 0), axis, 0, x.dim(axis));
  const Expr y = c.emitter().add(ir::Scan{kind, axis}, {x});
  return {c.flag("reverse") ? reverse(y, axis) : y};
}

}  // namespace

Operators reduction_operators() {
  return {
      {"ArgMax", 1, position_of<ReduceKind::ArgMax>},
      {"ArgMin", 1, position_of<ReduceKind::ArgMin>},
      {"CumProd", 26, cumulative<ReduceKind::Prod>},
      {"CumSum", 11, cumulative<ReduceKind::Sum>},
      {"ReduceL1", 1, reduction<l1>},
      {"ReduceL2", 1, reduction<l2>},
      {"ReduceLogSum", 1, reduction<log_sum>},
      {"ReduceLogSumExp", 1, reduction<log_sum_exp>},
      {"ReduceMax", 1, reduction<plain_reduction<ReduceKind::Max>>},
      {"ReduceMean", 1, reduction<mean>},
      {"ReduceMin", 1, reduction<plain_reduction<ReduceKind::Min>>},
      {"ReduceProd", 1, reduction<plain_reduction<ReduceKind::Prod>>},
      {"ReduceSum", 1, reduction<plain_reduction<ReduceKind::Sum>, 13>},
      {"ReduceSumSquare", 1, reduction<sum_square>},
  };
}

}  // namespace plumb::import
