#include <algorithm>

#include "import/operators.h"

namespace plumb::import {
namespace {

constexpr std::string_view kInside = "the indices must lie inside the axis";

/// The last element of positions that were counted up, where it is plain to see.
std::optional<Size> last_position(const ir::Value* value, int depth = 0) {
  constexpr int kDeepest = 10;
  const ir::Node& node = *value->producer;
  if (depth > kDeepest || value->dtype() != DType::I64) return std::nullopt;
  if (const ir::Constant* constant = value->constant();
      constant != nullptr && constant->count() == 1)
    return constant->exact().values<int64_t>()[0];
  if (const auto* iota = node.as<ir::Iota>()) {
    Dims last;
    for (const Size& dim : iota->dims) last.push_back(dim - 1);
    return iota->value.with_indices(last);
  }
  if (node.is<ir::Reshape>() || node.is<ir::Broadcast>())
    return last_position(node.inputs[0], depth + 1);
  const auto* op = node.as<ir::Elementwise>();
  if (op == nullptr || (op->op != ScalarOp::Add && op->op != ScalarOp::Mul)) return std::nullopt;
  const auto a = last_position(node.inputs[0], depth + 1);
  const auto b = last_position(node.inputs[1], depth + 1);
  const auto is_modest = [](const std::optional<Size>& x) {
    return x && x->constant() >= -kMaxExtent && x->constant() <= kMaxExtent;
  };
  if (!is_modest(a) || !is_modest(b)) return std::nullopt;
  return op->op == ScalarOp::Add ? *a + *b : *a * *b;
}

/// The device checks every index. This tells the signature too, so that a table of positions bounds
/// the sequence, and sample inputs have a mask as long as the keys.
void bound_positions(Expr indices, const Size& extent) {
  Emitter& emitter = indices.emitter();
  const auto last = last_position(indices.value());
  if (!last || emitter.symbols().depends_on_data(*last - extent) ||
      provably(less_than(*last, extent)))
    return;
  const auto is_filled = [&](const Size& dim) {
    return emitter.decide(at_least(dim, 1), true) == true;
  };
  if (std::ranges::all_of(indices.dims(), is_filled))
    emitter.require(less_than(*last, extent), kInside);
}

Operands gather_slices(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr x = c.input(0);
  const Expr indices = c.input(1);
  const int axis = c.axis(x.rank(), 0);
  const Size& dim = x.dim(axis);
  const auto known =
      indices.count() == 1 && is_integer(indices.dtype()) ? emitter.peek(indices) : std::nullopt;
  if (known) {
    const Size& given = known->front();
    const Size place = emitter.choose(at_least(given, 0), given, given + dim);
    emitter.require(at_least(place, 0), kInside);
    emitter.require(less_than(place, dim), kInside);
    const Dims dims = concat(concat(x.dims(0, axis), indices.dims()), x.dims(axis + 1, x.rank()));
    return {reshape(slice(x, axis, place, 1), dims)};
  }
  bound_positions(indices, dim);
  return {gather(x, indices, axis)};
}

Expr checked_indices(const Call& c, size_t input) {
  const Expr indices = c.input(input);
  if (!is_integer(indices.dtype()))
    fail<ModelError>("the indices must be integers, not {}", to_string(indices.dtype()));
  return indices;
}

void require_within(Expr indices, Expr x, int free_axis) {
  with_rank(indices, x.rank(), "the indices");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != free_axis)
      x.emitter().require(at_least(x.dim(axis), indices.dim(axis)),
                          "off the axis, the indices must be no larger than the data");
  }
}

Operands gather_elements(const Call& c) {
  const int axis = c.axis(c.input(0).rank(), 0);
  require_within(c.input(1), c.input(0), axis);
  return {take_along(c.input(0), checked_indices(c, 1), axis)};
}

/// The length of the coordinates along the last axis of the indices.
int coordinate_count(Expr indices, int most) {
  const int64_t count = indices.emitter().fixed(indices.dim(-1), "the last size of the indices");
  if (count > most) fail<ModelError>("the indices name {} axes, but the data has {}", count, most);
  return static_cast<int>(count);
}

Operands gather_nd(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr x = c.input(0);
  const Expr indices = checked_indices(c, 1);
  const int batch = normalize_axis(c.integer("batch_dims", 0), std::min(x.rank(), indices.rank()));
  const int count = coordinate_count(indices, x.rank() - batch);
  const int outer = indices.rank() - 1;
  const int inner = x.rank() - batch - count;
  if (const ir::Node& parts = *indices.value()->producer; parts.is<ir::Concat>() &&
                                                          parts.as<ir::Concat>()->axis == outer &&
                                                          std::ssize(parts.inputs) == count) {
    for (int k = 0; k < count && parts.inputs[k]->dims().back() == 1; ++k)
      bound_positions({emitter, parts.inputs[k]}, x.dim(batch + k));
  }
  Exprs coordinates;
  for (int axis = 0; axis < batch; ++axis) {
    emitter.require_equal(indices.dim(axis), x.dim(axis), "the batch sizes must agree");
    coordinates.push_back(arange(emitter, indices.dim(axis), axis, outer + inner));
  }
  for (int k = 0; k < count; ++k)
    coordinates.push_back(
        reshape(slice(indices, outer, k, 1), concat(indices.dims(0, outer), Dims(inner, 1))));
  for (int k = 0; k < inner; ++k)
    coordinates.push_back(arange(emitter, x.dim(batch + count + k), outer + k, outer + inner));
  return {expand(index(x, coordinates), concat(indices.dims(0, outer), Dims(inner, 1)))};
}

ir::ScatterKind reduction_of(const Call& c) {
  using enum ir::ScatterKind;
  const std::string name = c.choice("reduction", {"none", "add", "mul", "max", "min"});
  return name == "none"  ? Replace
         : name == "add" ? Add
         : name == "mul" ? Mul
         : name == "max" ? Max
                         : Min;
}

Expr wrapped(Expr indices, const Size& extent) {
  return indices.emitter().add(ir::WrapIndex{extent}, {indices});
}

/// Writes into the slices of `x` that its first `axes` axes count, row-major.
Expr scatter_rows(ir::ScatterKind kind, Expr x, int axes, Expr rows, Expr updates) {
  const Size width = product(x.dims(axes, x.rank()));
  const Expr table = reshape(x, {product(x.dims(0, axes)), width});
  const Exprs operands{table, flatten(rows), reshape(updates, {rows.count(), width})};
  return reshape(x.emitter().add(ir::Scatter{kind}, operands), x.dims());
}

Operands scatter_elements(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr x = c.input(0);
  const Expr indices = c.input(1);
  const int axis = c.axis(x.rank(), 0);
  require_within(indices, x, axis);
  const Dims strides = row_major_strides(x.dims());
  const Dims at = indices_over(indices.dims());
  Size offset;
  for (int k = 0; k < x.rank(); ++k) offset += k == axis ? 0 : at[k] * strides[k];
  const Expr rows = wrapped(indices, x.dim(axis)) * emitter.size(strides[axis]) +
                    emitter.add(ir::Iota{indices.dims(), offset}, {});
  const Expr updates = conform(c.input(2), indices.dims(), "the updates");
  return {scatter_rows(reduction_of(c), x, x.rank(), rows, updates)};
}

Operands scatter_nd(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr x = c.input(0);
  const Expr indices = c.input(1);
  const int count = coordinate_count(indices, x.rank());
  const Dims outer = indices.dims(0, indices.rank() - 1);
  Expr rows = full(emitter, DType::I64, outer, 0);
  for (int k = 0; k < count; ++k) {
    const Expr coordinate = wrapped(select(indices, -1, k), x.dim(k));
    rows = k == 0 ? coordinate : rows * emitter.size(x.dim(k)) + coordinate;
  }
  const Expr updates = conform(c.input(2), concat(outer, x.dims(count, x.rank())), "the updates");
  return {scatter_rows(reduction_of(c), x, count, rows, updates)};
}

Operands tensor_scatter(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr cache = c.input(0);
  const int axis = c.axis(cache.rank(), -2);
  if (axis == 0) fail<ModelError>("the axis must not be that of the batch");
  const Size& capacity = cache.dim(axis);
  Dims dims = cache.dims();
  dims[axis] = c.input(1).dim(axis);
  const Expr update = conform(c.input(1), dims, "the update");
  emitter.require(at_least(capacity, dims[axis]), "the update must fit in the cache");
  Expr places = arange(emitter, dims[axis], 2, 3);
  if (const Expr first = c.optional(2))
    places = places + along(conform(first, {dims[0]}, "write_indices"), 0, 3);
  if (c.choice("mode", {"linear", "circular"}) == "circular")
    places = pointwise(ScalarOp::Mod, {places, emitter.size(capacity)});
  else  // A negative place does not count from the end, so it becomes one that is refused.
    places = where(places < 0.0, emitter.size(capacity), places);
  const Dims lines{dims[0], product(cache.dims(1, axis)), 1};
  const Dims at = indices_over(lines);
  const Expr starts = emitter.add(ir::Iota{lines, (at[0] * lines[1] + at[1]) * capacity}, {});
  return {scatter_rows(ir::ScatterKind::Replace, cache, axis + 1,
                       starts + wrapped(places, capacity), update)};
}

Operands max_unpool(const Call& c) {
  const Expr x = c.input(0);
  const Shape kernel = c.node().get<Shape>("kernel_shape");
  const size_t spatial = kernel.size();
  const Shape strides = c.integers("strides", Shape(spatial, 1));
  const Shape pads = c.integers("pads", Shape(2 * spatial, 0));
  with_rank(x, static_cast<int>(spatial) + 2, "the input");
  if (strides.size() != spatial || pads.size() != 2 * spatial)
    fail<ModelError>("the strides and pads do not match the kernel's {} axes", spatial);
  Dims dims = x.dims();
  for (size_t k = 0; k < spatial; ++k)
    dims[k + 2] =
        c.emitter().extent((dims[k + 2] - 1) * strides[k] + kernel[k] - pads[k] - pads[k + spatial],
                           "the output's size");
  if (c.optional(2)) {
    dims = c.emitter().sizes(conform(c.input(2), {x.rank()}, "output_shape"), "output_shape");
    for (Size& dim : dims) dim = c.emitter().extent(dim, "a size in output_shape");
  }
  const Expr rows = wrapped(conform(c.input(1), x.dims(), "the indices"), product(dims));
  return {scatter_rows(ir::ScatterKind::Replace, full(c.emitter(), x.dtype(), dims, 0), x.rank(),
                       rows, x)};
}

Operands one_hot(const Call& c) {
  Emitter& emitter = c.emitter();
  const Size depth =
      emitter.extent(emitter.one_size(cast(c.input(1), DType::I64), "the depth"), "the depth");
  const int rank = c.input(0).rank() + 1;
  const int axis = c.axis(rank, -1);
  Expr hot = unsqueeze(cast(c.input(0), DType::I64), axis);
  if (c.opset() >= 11) hot = where(hot < 0.0, hot + emitter.size(depth), hot);
  const Expr values = conform(c.input(2), {2}, "'values'");
  return {where(equal(hot, arange(emitter, depth, axis, rank)), select(values, 0, 1),
                select(values, 0, 0))};
}

Operands reverse_sequence(const Call& c) {
  const Expr x = c.input(0);
  const ir::Axes axes =
      normalize_axes({c.integer("batch_axis", 1), c.integer("time_axis", 0)}, x.rank());
  const Expr lengths =
      along(conform(c.input(1), {x.dim(axes[0])}, "sequence_lens"), axes[0], x.rank());
  Exprs coordinates;
  for (int axis = 0; axis < x.rank(); ++axis)
    coordinates.push_back(arange(c.emitter(), x.dim(axis), axis, x.rank()));
  Expr& time = coordinates[axes[1]];
  time = where(time < lengths, lengths - 1.0 - time, time);
  return {index(x, coordinates)};
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Gather", 1, gather_slices},     {"GatherElements", 11, gather_elements},
      {"GatherND", 11, gather_nd},      {"MaxUnpool", 9, max_unpool},
      {"OneHot", 9, one_hot},           {"ReverseSequence", 10, reverse_sequence},
      {"Scatter", 9, scatter_elements}, {"ScatterElements", 11, scatter_elements},
      {"ScatterND", 11, scatter_nd},    {"TensorScatter", 24, tensor_scatter},
  };
}

}  // namespace plumb::import
