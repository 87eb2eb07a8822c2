#include <limits>

#include "import/operators.h"
#include "import/ops/window.h"

namespace plumb::import {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Pooling {
  Sliding declared;
  /// With the further padding that makes the last window of ceil_mode whole.
  Sliding rounded;
};

Pooling read_pooling(const Call& c) {
  const Expr x = c.input(0);
  const Sliding declared = read_window(c, c.node().get<Shape>("kernel_shape"), x);
  Sliding rounded = declared;
  const bool rounds_up =
      c.flag("ceil_mode") && c.node().get<std::string>("auto_pad", "NOTSET") == "NOTSET";
  for (int axis = 0; rounds_up && axis < declared.rank(); ++axis) {
    // No window may start in the padding after the input.
    const Size& after = declared.after[axis];
    const int64_t stride = declared.strides[axis];
    Size& more = rounded.after[axis];
    more = max(after, min(after + stride - 1, declared.reach(axis) - 1));
    const Size& extent = x.dim(axis + 2);
    if (extent.is_constant()) {
      const Size end = (rounded.positions(axis, extent) - 1) * stride + declared.reach(axis);
      more = max(after, min(more, end - extent - declared.before[axis]));
    }
  }
  require_fits(rounded, x);
  return {declared, rounded};
}

Expr pool(ReduceKind kind, Expr x, const Sliding& sliding) {
  if (sliding.is_static()) return x.emitter().add(ir::Pool{kind, sliding.window()}, {x});
  if (kind != ReduceKind::Mean)
    return pool(kind, pad_for(sliding, x, kind == ReduceKind::Max ? -kInfinity : 0),
                sliding.without_padding());
  const Expr ones = full(x.emitter(), x.dtype(), concat({1, 1}, x.dims(2, x.rank())), 1);
  const auto mean = [&](Expr y) {
    return pool(kind, pad_for(sliding, y, 0), sliding.without_padding());
  };
  return mean(x) / mean(ones);
}

/// Every window: [N, C, positions..., kernel...].
Expr windows(Expr x, const Sliding& sliding, Expr fill) {
  const int rank = sliding.rank();
  ir::Remap op{x.dims(0, 2)};
  for (int axis = 0; axis < rank; ++axis)
    op.dims.push_back(sliding.positions(axis, x.dim(axis + 2)));
  op.dims = concat(op.dims, to_dims(sliding.kernel));
  const Dims at = indices_over(op.dims);
  op.coordinates = {at[0], at[1]};
  for (int axis = 0; axis < rank; ++axis) {
    const Size place = at[2 + axis] * sliding.strides[axis] +
                       at[2 + rank + axis] * sliding.dilations[axis] - sliding.before[axis];
    op.coordinates.push_back(place);
    op.mask.insert(op.mask.end(), {at_least(place, 0), less_than(place, x.dim(axis + 2))});
  }
  return x.emitter().add(std::move(op), {x, fill});
}

/// Where in x, flattened, each maximum first occurs.
Expr positions_of(Expr maxima, Expr x, const Sliding& sliding, bool column_major) {
  Emitter& emitter = x.emitter();
  const auto counted = [&](const Dims& strides) {
    const Dims at = indices_over(x.dims());
    Size offset;
    for (int axis = 0; axis < x.rank(); ++axis) offset += at[axis] * strides[axis];
    return emitter.add(ir::Iota{x.dims(), offset}, {});
  };
  Dims strides = row_major_strides(x.dims());
  const Expr last = emitter.size(x.count() - 1);
  const Expr values = windows(x, sliding, number(x, 0));
  Expr found = equal(values, reshape(maxima, concat(maxima.dims(), Dims(sliding.rank(), 1))));
  if (is_float(x.dtype())) found = found | pointwise(ScalarOp::IsNan, {values});
  const Expr first =
      reduce(ReduceKind::Min, where(found, windows(counted(strides), sliding, last), last),
             axis_range(x.rank(), values.rank()), false);
  if (!column_major) return first;
  strides[2] = 1;
  for (int axis = 3; axis < x.rank(); ++axis) strides[axis] = strides[axis - 1] * x.dim(axis - 1);
  return gather(flatten(counted(strides)), first, 0);
}

Operands max_pool(const Call& c) {
  const Sliding sliding = read_pooling(c).rounded;
  const Expr y = pool(ReduceKind::Max, c.input(0), sliding);
  if (!c.wants(1)) return {y};
  return {y, positions_of(y, c.input(0), sliding, c.flag("storage_order"))};
}

Operands average_pool(const Call& c) {
  const auto [declared, rounded] = read_pooling(c);
  if (!c.flag("count_include_pad")) return {pool(ReduceKind::Mean, c.input(0), rounded)};
  Sliding beyond = declared.without_padding();
  for (int axis = 0; axis < beyond.rank(); ++axis)
    beyond.after[axis] = rounded.after[axis] - declared.after[axis];
  return {pool(ReduceKind::Mean, pad_for(declared, c.input(0), 0), beyond)};
}

/// The p-norm, given a way to sum.
Expr lp_norm(const Call& c, const std::function<Expr(Expr)>& sum) {
  const auto p = static_cast<double>(c.positive("p", 2));
  const Expr x = cast(c.input(0), working_type(c.input(0).dtype()));
  const Expr norm = p == 2 ? sqrt(sum(x * x)) : pow(sum(pow(abs(x), p)), 1 / p);
  return cast(norm, c.input(0).dtype());
}

Operands lp_pool(const Call& c) {
  const Sliding sliding = read_pooling(c).rounded;
  return {lp_norm(c, [&](Expr x) { return pool(ReduceKind::Sum, x, sliding); })};
}

ir::Axes spatial_axes(Expr x) {
  return axis_range(2, 2 + static_cast<int>(x.dims(2, x.rank()).size()));
}

template <ReduceKind kind>
Operands global_pool(const Call& c) {
  return {reduce(kind, c.input(0), spatial_axes(c.input(0)))};
}

Operands global_lp_pool(const Call& c) {
  return {lp_norm(c, [](Expr x) { return reduce(ReduceKind::Sum, x, spatial_axes(x)); })};
}

Operands local_response_norm(const Call& c) {
  const Expr x = cast(c.input(0), working_type(c.input(0).dtype()));
  const int64_t size = c.positive("size");
  const Sliding across{{size, 1}, {1, 1}, {1, 1}, {(size - 1) / 2, 0}, {size / 2, 0}};
  const Expr squares = reshape(x * x, {x.dim(0), 1, x.dim(1), product(x.dims(2, x.rank()))});
  const Expr sums = reshape(pool(ReduceKind::Sum, squares, across), x.dims());
  const Expr base = sums * (c.real("alpha", 1e-4F) / static_cast<double>(size)) + c.real("bias", 1);
  return {cast(x / pow(base, c.real("beta", 0.75F)), c.input(0).dtype())};
}

}  // namespace

Operators pooling_operators() {
  return {
      {"AveragePool", 1, average_pool},
      {"GlobalAveragePool", 1, global_pool<ReduceKind::Mean>},
      {"GlobalLpPool", 2, global_lp_pool},
      {"GlobalMaxPool", 1, global_pool<ReduceKind::Max>},
      {"LRN", 1, local_response_norm},
      {"LpPool", 2, lp_pool},
      {"MaxPool", 1, max_pool},
  };
}

}  // namespace plumb::import
