#include "import/expr.h"

#include <algorithm>
#include <numeric>

#include "core/fail.h"

namespace plumb::import {
namespace {

/// The leading part of each axis. Where the sizes are equal at run time, this only renames them.
Expr leading(Expr x, const Dims& dims) {
  if (dims == x.dims()) return x;
  return x.emitter().add(ir::Slice{Dims(dims.size(), 0), Shape(dims.size(), 1), dims}, {x});
}

/// The size that two sizes broadcast to.
Size meet(Emitter& emitter, const Size& a, const Size& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  constexpr std::string_view kRule = "the operands' shapes must broadcast";
  const Symbols& symbols = emitter.symbols();
  if (symbols.depends_on_data(a) || symbols.depends_on_data(b)) {
    emitter.require(
        at_least(indicator(equal_to(a, b)) + indicator(equal_to(a, 1)) + indicator(equal_to(b, 1)),
                 1),
        kRule);
    if (provably(equal_to(a, 1).negated())) return a;
    if (provably(equal_to(b, 1).negated())) return b;
    const auto function = [](std::span<const int64_t> v) { return v[0] == 1 ? v[1] : v[0]; };
    const Bounds bounds{0, std::max(a.bounds().hi, b.bounds().hi)};
    return Size::opaque("broadcast", {a, b}, function, bounds);
  }
  if (emitter.insist(equal_to(a, b), may_be_equal(a, b))) return b.is_constant() ? b : a;
  if (emitter.insist(equal_to(a, 1), !may_be_equal(b, 1))) return b;
  if (emitter.insist(equal_to(b, 1), true)) return a;
  fail<ModelError>("{}, but {} meets {}", kRule, a.str(), b.str());
}

/// The shape that two shapes broadcast to.
Dims meet(Emitter& emitter, Dims a, const Dims& b) {
  if (a.size() < b.size()) a.insert(a.begin(), b.size() - a.size(), 1);
  for (size_t i = 0, skip = a.size() - b.size(); i < b.size(); ++i)
    a[skip + i] = meet(emitter, a[skip + i], b[i]);
  return a;
}

/// `x`, which is known to broadcast to `dims`, with each size provably 1 or as in `dims`.
Expr stretch(Expr x, const Dims& dims) {
  Emitter& emitter = x.emitter();
  const size_t skip = dims.size() - x.rank();
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Size own = x.dim(axis);
    const Size& wanted = dims[skip + axis];
    if (own == wanted || own == 1) continue;
    if (const auto same = emitter.decide(equal_to(own, wanted), may_be_equal(own, wanted))) {
      Dims renamed = x.dims();
      renamed[axis] = *same ? wanted : 1;
      x = leading(x, renamed);
    } else {
      x = remap_axis(x, axis, wanted, [&](const Size& i) { return min(i, max(own - 1, 0)); });
    }
  }
  return x;
}

}  // namespace

Dims concat(Dims first, const Dims& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

ir::Axes axis_range(int first, int last) {
  ir::Axes axes(std::max(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

bool may_be_equal(const Size& a, const Size& b) {
  const Size difference = (a - b).substitute([](const Atom& atom) -> std::optional<Size> {
    if (atom.kind != Atom::Kind::Symbol || atom.bounds.lo != 0 || atom.bounds.hi < 1)
      return std::nullopt;
    return Size::symbol(atom.id, atom.name, {1, atom.bounds.hi});
  });
  return !provably(equal_to(difference, 0).negated());
}

// ---- Data movement

Expr conform(Expr x, const Dims& dims, std::string_view what) {
  if (x.dims() == dims) return x;
  const std::string rule = fmt::format("{} must have shape {}", what, to_string(dims));
  if (x.dims().size() != dims.size()) fail<ModelError>("{}, not {}", rule, to_string(x.dims()));
  for (int axis = 0; axis < x.rank(); ++axis)
    x.emitter().require_equal(x.dim(axis), dims[axis], rule);
  return leading(x, dims);
}

Expr conform_axis(Expr x, int axis, const Size& extent, std::string_view what) {
  Dims dims = x.dims();
  dims[normalize_axis(axis, x.rank())] = extent;
  return conform(x, dims, what);
}

Expr with_rank(Expr x, int rank, std::string_view what) {
  if (x.rank() != rank) fail<ModelError>("{} must have rank {}, not {}", what, rank, x.rank());
  return x;
}

Expr reshape(Expr x, const Dims& dims) {
  if (dims == x.dims()) return x;
  const Size count = product(dims);
  if (count != x.count()) {
    x.emitter().require_equal(
        x.count(), count,
        fmt::format("a tensor reshaped to {} must have as many elements", to_string(dims)));
  }
  return x.emitter().add(ir::Reshape{dims}, {x});
}

Expr flatten(Expr x) { return reshape(x, {x.count()}); }

Expr unsqueeze(Expr x, int axis) {
  Dims dims = x.dims();
  dims.insert(dims.begin() + normalize_axis(axis, x.rank() + 1), 1);
  return reshape(x, dims);
}

Expr squeeze(Expr x, int axis) {
  x = conform_axis(x, axis, 1, "a tensor that loses an axis");
  Dims dims = x.dims();
  dims.erase(dims.begin() + normalize_axis(axis, x.rank()));
  return reshape(x, dims);
}

Expr along(Expr vector, int axis, int rank) {
  Dims dims(rank - axis, 1);
  dims[0] = vector.count();
  return reshape(vector, dims);
}

Expr transpose(Expr x, const ir::Axes& perm) {
  if (perm == axis_range(0, x.rank())) return x;
  return x.emitter().add(ir::Transpose{perm}, {x});
}

Expr move_axis(Expr x, int from, int to) {
  from = normalize_axis(from, x.rank());
  ir::Axes perm = axis_range(0, x.rank());
  perm.erase(perm.begin() + from);
  perm.insert(perm.begin() + normalize_axis(to, x.rank()), from);
  return transpose(x, perm);
}

Expr slice(Expr x, int axis, const Size& start, const Size& extent, int64_t step) {
  axis = normalize_axis(axis, x.rank());
  if (start == 0 && step == 1 && extent == x.dim(axis)) return x;
  ir::Slice op{Dims(x.rank(), 0), Shape(x.rank(), 1), x.dims()};
  op.starts[axis] = extent == 0 ? 0 : start;
  op.steps[axis] = step;
  op.dims[axis] = extent;
  return x.emitter().add(std::move(op), {x});
}

Expr select(Expr x, int axis, const Size& index) { return squeeze(slice(x, axis, index, 1), axis); }

Expr reverse(Expr x, int axis) { return slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1); }

Expr concat(Exprs parts, int axis) {
  if (parts.empty()) fail<ModelError>("there is nothing to concatenate");
  // Exporters start from an empty vector, whatever the rank of what they add to it.
  const auto highest = std::ranges::max(parts, {}, &Expr::rank);
  if (highest.rank() > 1) std::erase_if(parts, [](Expr part) { return part.dims() == Dims{0}; });
  axis = normalize_axis(axis, highest.rank());
  Dims dims = highest.dims();
  for (const Expr part : parts) {
    with_rank(part, highest.rank(), "each part of a concatenation");
    for (int k = 0; k < part.rank(); ++k)
      if (!dims[k].is_constant() && part.dim(k).is_constant()) dims[k] = part.dim(k);
  }
  for (Expr& part : parts) {
    dims[axis] = part.dim(axis);
    part = conform(part, dims, "this part of a concatenation");
  }
  return parts.size() == 1 ? parts[0] : highest.emitter().add(ir::Concat{axis}, parts);
}

Expr stack(const Exprs& parts, int axis) {
  Exprs layers;
  for (const Expr part : parts) layers.push_back(unsqueeze(part, axis));
  return concat(layers, axis);
}

Expr pad(Expr x, const Dims& before, const Dims& after, Expr fill) {
  const Dims none(x.rank(), 0);
  if (before == none && after == none) return x;
  return x.emitter().add(ir::Pad{ir::Pad::Mode::Fill, before, after}, {x, fill});
}

Expr pad_axis(Expr x, int axis, const Size& before, const Size& after, double fill) {
  axis = normalize_axis(axis, x.rank());
  Dims befores(x.rank(), 0);
  Dims afters(x.rank(), 0);
  befores[axis] = before;
  afters[axis] = after;
  return pad(x, befores, afters, number(x, fill));
}

Expr remap_axis(Expr x, int axis, const Size& extent,
                const std::function<Size(const Size&)>& coordinate) {
  ir::Remap op{x.dims()};
  op.dims[axis] = extent;
  op.coordinates = indices_over(op.dims);
  op.coordinates[axis] = coordinate(op.coordinates[axis]);
  if (op.dims == x.dims() && op.coordinates == indices_over(op.dims)) return x;
  return x.emitter().add(std::move(op), {x});
}

Expr gather(Expr x, Expr indices, int axis) {
  return x.emitter().add(ir::Gather{axis}, {x, indices});
}

Expr index(Expr x, const Exprs& indices) {
  Exprs operands{x};
  for (const Expr one : align(indices)) operands.push_back(cast(one, DType::I64));
  return x.emitter().add(ir::Index{}, operands);
}

Expr take_along(Expr x, Expr indices, int axis) {
  with_rank(indices, x.rank(), "the indices");
  Exprs coordinates;
  for (int k = 0; k < x.rank(); ++k)
    coordinates.push_back(k == axis ? indices : arange(x.emitter(), indices.dim(k), k, x.rank()));
  return index(x, coordinates);
}

Expr expand(Expr x, const Dims& dims) {
  const Dims result = meet(x.emitter(), x.dims(), dims);
  x = stretch(x, result);
  return x.dims() == result ? x : x.emitter().add(ir::Broadcast{result}, {x});
}

Expr fit(Expr x, const Dims& dims, std::string_view what) {
  const auto rule = [&] { return fmt::format("{} must broadcast to {}", what, to_string(dims)); };
  if (x.dims().size() > dims.size()) fail<ModelError>("{}", rule());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Size& own = x.dim(axis);
    const Size& wanted = dims[dims.size() - x.rank() + axis];
    if (own == wanted || own == 1) continue;
    const auto same = x.emitter().decide(equal_to(own, wanted), may_be_equal(own, wanted));
    if (!same) x.emitter().require(equal_to((own - 1) * (own - wanted), 0), rule());
    if (same == false) x.emitter().require(equal_to(own, 1), rule());
  }
  return stretch(x, dims);
}

Exprs align(Exprs operands) {
  Dims dims = operands.front().dims();
  for (size_t i = 1; i < operands.size(); ++i)
    dims = meet(operands[i].emitter(), dims, operands[i].dims());
  for (Expr& operand : operands) operand = stretch(operand, dims);
  return operands;
}

// ---- Sources

Expr full(Emitter& emitter, DType dtype, const Dims& dims, double value) {
  return expand(emitter.scalar(dtype, value), dims);
}

Expr tabulate(Emitter& emitter, const Size& extent, const std::function<Size(const Size&)>& value) {
  return emitter.add(ir::Iota{{extent}, value(Size::index(0, extent))}, {});
}

Expr arange(Emitter& emitter, const Size& extent, int axis, int rank) {
  Dims dims(rank, 1);
  dims[axis] = extent;
  return emitter.add(ir::Iota{dims, Size::index(axis, extent)}, {});
}

Expr number(Expr like, double value) { return like.emitter().scalar(like.dtype(), value); }

Expr size_as(Expr like, const Size& value) {
  if (value.is_constant() && is_float(like.dtype()))
    return number(like, static_cast<double>(value.constant()));
  return cast(like.emitter().size(value), like.dtype());
}

// ---- Arithmetic

Expr round_to(Expr x, DType to) { return x.dtype() == to ? x : x.emitter().add(ir::Cast{to}, {x}); }

Expr cast(Expr x, DType to) {
  if (x.dtype() != DType::F32 || !is_half(to)) return round_to(x, to);
  return x.emitter().add(ir::Cast{to, /*rounds=*/false}, {x});
}

DType working_type(DType type) { return type == DType::F64 ? DType::F64 : DType::F32; }

DType wider(DType a, DType b) { return a == b ? a : working_type(a == DType::F64 ? a : b); }

Expr pointwise(ScalarOp op, const Exprs& operands) {
  return operands.front().emitter().add(ir::Elementwise{op}, align(operands));
}

Expr reduce(ReduceKind kind, Expr x, ir::Axes axes, bool keep_axes) {
  if (axes.empty()) return x;
  for (int& axis : axes) axis = normalize_axis(axis, x.rank());
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  const Expr reduced = x.emitter().add(ir::Reduce{kind, axes}, {x});
  if (keep_axes) return reduced;
  Dims kept;
  for (int axis = 0; axis < x.rank(); ++axis)
    if (!std::ranges::binary_search(axes, axis)) kept.push_back(x.dim(axis));
  return reshape(reduced, kept);
}

Expr matmul(Expr a, Expr b) {
  if (a.dim(-1) != b.dim(-2)) {
    const Size inner = b.dim(-2).is_constant() ? b.dim(-2) : a.dim(-1);
    a = conform_axis(a, -1, inner, "the left factor");
    b = conform_axis(b, -2, inner, "the right factor");
  }
  const Dims batch = meet(a.emitter(), a.dims(0, a.rank() - 2), b.dims(0, b.rank() - 2));
  a = stretch(a, concat(batch, {a.dim(-2), a.dim(-1)}));
  b = stretch(b, concat(batch, {b.dim(-2), b.dim(-1)}));
  return a.emitter().add(ir::MatMul{}, {a, b});
}

Exprs top_k(Expr x, const Size& k, bool largest) {
  return x.emitter().node(ir::TopK{k, largest}, {x});
}

}  // namespace plumb::import
