#include <algorithm>

#include "import/operators.h"

// A result whose size depends on the data is computed at its largest size; then the count is read
// back, and the result is cut to it.
namespace plumb::import {
namespace {

Expr running_count(Expr mask) {
  return mask.emitter().add(ir::Scan{ReduceKind::Sum, 0}, {cast(mask, DType::I64)});
}

/// The vector whose element order[i] is values[i], for a permutation `order`.
Expr permuted(Expr values, Expr order) {
  const Expr column = unsqueeze(values, 1);
  return flatten(
      values.emitter().add(ir::Scatter{ir::ScatterKind::Replace}, {column, order, column}));
}

/// The positions at which a Bool vector is true.
Expr true_positions(Expr mask) {
  Emitter& emitter = mask.emitter();
  const Expr places = arange(emitter, mask.dim(0));
  const Expr before = running_count(mask);
  const Expr count = reduce(ReduceKind::Sum, cast(mask, DType::I64), {0});
  // The others go to the back, so that no two writes meet.
  const Expr sorted = permuted(places, where(mask, before - 1.0, count + places - before));
  return slice(sorted, 0, 0, emitter.read_count(count, mask.dim(0)));
}

/// Positions in a flattened tensor as one coordinate vector per axis.
Exprs unravel(Expr positions, const Dims& dims) {
  Emitter& emitter = positions.emitter();
  Exprs coordinates(dims.size());
  for (size_t axis = dims.size() - 1; axis > 0; --axis) {
    coordinates[axis] = pointwise(ScalarOp::Rem, {positions, emitter.size(dims[axis])});
    positions = positions / emitter.size(dims[axis]);
  }
  coordinates[0] = positions;
  return coordinates;
}

Operands non_zero(const Call& c) {
  const Expr x = c.input(0);
  const Expr positions = true_positions(flatten(cast(x, DType::Bool)));
  if (x.rank() == 0) return {full(c.emitter(), DType::I64, {0, positions.dim(0)}, 0)};
  return {stack(unravel(positions, x.dims()), 0)};
}

Operands compress(const Call& c) {
  const Expr x = c.has("axis") ? c.input(0) : flatten(c.input(0));
  const Expr mask = with_rank(c.input(1), 1, "the condition");
  return {gather(x, true_positions(cast(mask, DType::Bool)), c.axis(x.rank(), 0))};
}

Operands top(const Call& c) {
  Emitter& emitter = c.emitter();
  const int axis = c.axis(c.input(0).rank(), -1);
  const Expr x = move_axis(c.input(0), axis, -1);
  const Size k =
      emitter.extent(c.opset() < 10 ? c.integer("k") : emitter.one_size(c.input(1), "k"), "k");
  emitter.require(at_least(x.dim(-1), k), "k must not exceed the size of the axis");
  const Exprs best = top_k(x, k, c.flag("largest", true));
  return {move_axis(best[0], -1, axis), move_axis(best[1], -1, axis)};
}

/// The order of a stable lexicographic sort of the rows.
Expr sorted_order(Expr rows) {
  constexpr int64_t kWidest = 1024;
  const int64_t width = rows.emitter().fixed(rows.dim(1), "the size of the slices");
  if (width > kWidest) fail<UnsupportedError>("slices of {} elements are too large", width);
  Expr order = arange(rows.emitter(), rows.dim(0));
  for (int64_t column = width - 1; column >= 0; --column) {
    const Expr keys = select(rows, 1, column);
    const bool first = column == width - 1;
    const Expr moves = top_k(first ? keys : gather(keys, order, 0), rows.dim(0), false)[1];
    order = first ? moves : gather(order, moves, 0);
  }
  return order;
}

Operands unique(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr x = c.has("axis") ? c.input(0) : flatten(c.input(0));
  const int axis = c.axis(x.rank(), 0);
  const Expr slices = move_axis(x, axis, 0);
  const Size& total = slices.dim(0);
  const Expr rows = reshape(slices, {total, product(slices.dims(1, slices.rank()))});
  const Expr order = sorted_order(rows.dtype() == DType::Bool ? cast(rows, DType::U8) : rows);
  const Expr sorted = gather(rows, order, 0);
  const Expr previous = remap_axis(sorted, 0, total, [](const Size& i) { return max(i - 1, 0); });
  const Expr is_new = reduce(ReduceKind::Max, ~equal(sorted, previous), {1}, false) |
                      equal(arange(emitter, total), 0);
  const Expr starts = true_positions(is_new);
  const Size& count = starts.dim(0);
  Expr first = gather(order, starts, 0);
  Expr inverse = permuted(running_count(is_new) - 1.0, order);
  Expr counts = slice(concat({starts, emitter.vector({total})}, 0), 0, 1, count) - starts;
  if (!c.flag("sorted", true)) {
    const Exprs by_first = top_k(first, count, false);
    first = by_first[0];
    counts = gather(counts, by_first[1], 0);
    inverse = gather(permuted(arange(emitter, count), by_first[1]), inverse, 0);
  }
  return {gather(x, first, axis), first, inverse, counts};
}

/// Boxes as their lowest and highest corners.
Expr corners_of(Expr boxes, bool centred) {
  const Expr a = slice(boxes, 2, 0, 2);
  const Expr b = slice(boxes, 2, 2, 2);
  return centred ? concat({a - b * 0.5, a + b * 0.5}, 2)
                 : concat({minimum(a, b), maximum(a, b)}, 2);
}

Operands non_max_suppression(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr scores = with_rank(c.input(1), 3, "the scores");
  const Dims& dims = scores.dims();
  const Expr boxes = corners_of(conform(c.input(0), {dims[0], dims[2], 4}, "the boxes"),
                                c.flag("center_point_box"));
  const auto scalar = [&](size_t input, DType type) {
    const Expr x = c.optional(input);
    return x && x.count() != 0 ? cast(reshape(x, {}), type) : emitter.scalar(type, 0);
  };
  const Expr limit = scalar(2, DType::I64);
  Exprs operands{cast(boxes, DType::F32), cast(scores, DType::F32), scalar(3, DType::F32), limit};
  if (c.optional(4) && c.input(4).count() != 0) operands.push_back(scalar(4, DType::F32));
  Size most = dims[2];
  if (const auto known = emitter.peek(limit); known && known->front().is_constant())
    most = min(most, std::clamp<int64_t>(known->front().constant(), 0, kMaxExtent));
  const Expr kept = emitter.add(ir::Suppress{most}, operands);
  const Expr positions = true_positions(flatten(kept) >= 0.0);
  Exprs columns = unravel(positions, kept.dims());
  columns[2] = gather(flatten(kept), positions, 0);
  return {stack(columns, 1)};
}

}  // namespace

Operators selection_operators() {
  return {
      {"Compress", 9, compress},
      {"NonMaxSuppression", 10, non_max_suppression},
      {"NonZero", 9, non_zero},
      {"TopK", 1, top},
      {"Unique", 11, unique, "slices of more than 1024 elements"},
  };
}

}  // namespace plumb::import
