#include <algorithm>

#include "import/operators.h"

namespace plumb::import {
namespace {

Operands identity(const Call& c) { return {c.operand(0)}; }

Operands constant(const Call& c) {
  const auto list = [](const auto& values) {
    return Tensor({static_cast<int64_t>(values.size())}, values);
  };
  const model::Node& node = c.node();
  Tensor value;
  if (c.has("value_int")) value = Tensor::scalar(c.integer("value_int"));
  if (c.has("value_float")) value = Tensor::scalar(node.get<float>("value_float"));
  if (c.has("value_ints")) value = list(c.integers("value_ints"));
  if (c.has("value_floats")) value = list(node.get<std::vector<float>>("value_floats"));
  if (c.has("sparse_value")) value = node.get<Tensor>("sparse_value");
  if (c.has("value_string") || c.has("value_strings"))
    fail<UnsupportedError>("strings are not supported");
  return {c.emitter().literal(value.defined() ? value : node.get<Tensor>("value"))};
}

Operands shape(const Call& c) {
  const Expr x = c.input(0);
  const auto place = [&](std::string_view name, int64_t fallback) {
    const int64_t axis = c.integer(name, fallback);
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank()));
  };
  const int start = place("start", 0);
  return {c.emitter().vector(x.dims(start, std::max(start, place("end", x.rank()))))};
}

Operands size(const Call& c) { return {c.emitter().size(c.input(0).count())}; }

Dims extents(const Call& c, size_t input) {
  Dims dims = c.emitter().sizes(c.input(input), "the shape");
  for (Size& dim : dims) dim = c.emitter().extent(dim, "a dimension");
  return dims;
}

Operands constant_of_shape(const Call& c) {
  const Expr value = c.emitter().literal(c.node().get("value", Tensor::scalar(0.0F)));
  return {expand(reshape(value, {}), extents(c, 0))};
}

Operands expand_to(const Call& c) { return {expand(c.input(0), extents(c, 1))}; }

/// Whether an entry of Reshape's shape is a 0 that asks for the input's size on that axis.
bool copies_size(Emitter& emitter, const Size& entry, Expr x, size_t axis) {
  if (entry == 0) return true;
  // If the input's size there is 0 whenever the entry is, both readings agree.
  if (axis >= x.dims().size() || divide_exactly(x.dims()[axis], entry)) return false;
  if (provably(at_least(entry, 0))) return !emitter.decide(at_least(entry, 1), true).value_or(true);
  return emitter.decide(equal_to(entry, 0), false).value_or(false);
}

/// A shape with entries that only the device knows, any of which may be 0 or -1.
Dims resolved_at_run_time(Expr x, Dims entries, bool allow_zero) {
  Emitter& emitter = x.emitter();
  for (size_t axis = 0; axis < entries.size(); ++axis) {
    Size& entry = entries[axis];
    emitter.require(at_least(entry, -1), "a dimension other than -1 must not be negative");
    if (!allow_zero && axis < x.dims().size())
      entry = emitter.choose(equal_to(entry, 0), x.dims()[axis], entry, false);
  }
  Dims dims = entries;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (provably(at_least(dims[axis], 0))) continue;
    const auto function = [axis](std::span<const int64_t> values) {
      if (values[axis] >= 0) return values[axis];
      int64_t left = values.back();
      for (const int64_t other : values.first(values.size() - 1))
        left /= std::max<int64_t>(other, 1);
      return left;
    };
    dims[axis] = Size::opaque(fmt::format("reshaped_{}", axis), concat(entries, {x.count()}),
                              function, {0, kMaxExtent});
  }
  return dims;
}

Operands reshape_to(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr x = c.input(0);
  Dims dims = emitter.sizes(with_rank(c.input(1), 1, "the shape"), "the shape");
  const auto is_unseen = [&](const Size& entry) {
    return emitter.symbols().depends_on_data(entry) && !provably(at_least(entry, 0));
  };
  if (std::ranges::any_of(dims, is_unseen))
    return {reshape(x, resolved_at_run_time(x, dims, c.flag("allowzero")))};
  std::optional<size_t> open;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (emitter.decide(equal_to(dims[axis], -1), false).value_or(false)) {
      if (open) fail<ModelError>("the shape {} has more than one -1", to_string(dims));
      open = axis;
    } else if (!c.flag("allowzero") && copies_size(emitter, dims[axis], x, axis)) {
      dims[axis] = x.dim(static_cast<int64_t>(axis));
    } else {
      dims[axis] = emitter.extent(dims[axis], "a dimension other than -1");
    }
  }
  if (open) {
    dims[*open] = 1;
    const Size rest = product(dims);
    if (rest == 0) fail<ModelError>("a -1 in the shape has no meaning beside a 0");
    const auto exact = divide_exactly(x.count(), rest);
    dims[*open] = exact ? *exact : floor_div(x.count(), rest);
  }
  return {reshape(x, dims)};
}

Operands flatten_at(const Call& c) {
  const Expr x = c.input(0);
  const int axis = c.integer("axis", 1) == x.rank() ? x.rank() : c.axis(x.rank(), 1);
  return {reshape(x, {product(x.dims(0, axis)), product(x.dims(axis, x.rank()))})};
}

Operands squeeze_axes(const Call& c) {
  Emitter& emitter = c.emitter();
  Expr x = c.input(0);
  const auto given = c.fixed_list("axes", 1, 13);
  const bool all = !given || given->empty();
  const ir::Axes axes = all ? ir::Axes{} : normalize_axes(*given, x.rank());
  Dims kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Size dim = x.dim(axis);
    if (all ? emitter.insist(equal_to(dim, 1), false) : std::ranges::count(axes, axis) > 0) {
      x = conform_axis(x, axis, 1, "the tensor to squeeze");
    } else {
      kept.push_back(dim);
    }
    if (all && !dim.is_constant()) emitter.symbols().note_risky_guess();
  }
  return {reshape(x, kept)};
}

Operands unsqueeze_axes(const Call& c) {
  const Expr x = c.input(0);
  const auto given = c.fixed_list("axes", 1, 13);
  if (!given) fail<ModelError>("'axes' is missing");
  ir::Axes axes = normalize_axes(*given, x.rank() + static_cast<int>(given->size()));
  std::ranges::sort(axes);
  Dims dims = x.dims();
  for (const int axis : axes) dims.insert(dims.begin() + axis, 1);
  return {reshape(x, dims)};
}

Expr float_range(Emitter& emitter, Expr start, Expr limit, Expr delta) {
  const DType type = start.dtype();
  const auto wide = [&](Expr x) { return cast(x, working_type(type)); };
  const Expr steps = cast(ceil((wide(limit) - wide(start)) / wide(delta)), DType::I64);
  const Size count = max(emitter.one_size(steps, "the length"), 0);
  return cast(wide(start) + wide(arange(emitter, count)) * wide(delta), type);
}

Operands range(const Call& c) {
  Emitter& emitter = c.emitter();
  const auto scalar = [&](size_t i) { return reshape(c.input(i), {}); };
  const DType type = c.input(0).dtype();
  if (is_float(type)) return {float_range(emitter, scalar(0), scalar(1), scalar(2))};
  const Size start = emitter.one_size(scalar(0), "the start");
  const Size limit = emitter.one_size(scalar(1), "the limit");
  const Size delta = emitter.one_size(scalar(2), "the step");
  emitter.require(equal_to(delta, 0).negated(), "the step must not be 0");
  const Size steps = emitter.choose(at_least(delta, 1), ceil_div(limit - start, delta),
                                    ceil_div(start - limit, -delta), true);
  const Size count = emitter.decide(at_least(steps, 0), true) == true ? steps : max(steps, 0);
  return {cast(tabulate(emitter, count, [&](const Size& i) { return start + i * delta; }), type)};
}

Operands eye_like(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr x = with_rank(c.input(0), 2, "the input");
  const Dims at = indices_over(x.dims());
  const Expr diagonal = emitter.add(ir::Iota{x.dims(), at[1] - at[0]}, {});
  return {cast(equal(diagonal, emitter.size(c.integer("k", 0))), c.dtype("dtype", x.dtype()))};
}

}  // namespace

Operators shape_operators() {
  return {
      {"Constant", 1, constant},    {"ConstantOfShape", 9, constant_of_shape},
      {"Expand", 8, expand_to},     {"EyeLike", 9, eye_like},
      {"Flatten", 1, flatten_at},   {"Identity", 1, identity},
      {"Range", 11, range},         {"Reshape", 5, reshape_to},
      {"Shape", 1, shape},          {"Size", 1, size},
      {"Squeeze", 1, squeeze_axes}, {"Unsqueeze", 1, unsqueeze_axes},
  };
}

}  // namespace plumb::import
