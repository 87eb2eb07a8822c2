#include <algorithm>

#include "import/operators.h"

namespace plumb::import {
namespace {

Operands transpose_axes(const Call& c) {
  const Expr x = c.input(0);
  ir::Axes perm = axis_range(0, x.rank());
  std::ranges::reverse(perm);
  if (c.has("perm")) perm = normalize_axes(c.integers("perm"), x.rank());
  return {transpose(x, perm)};
}

Operands concatenate(const Call& c) {
  const Exprs parts = c.inputs();
  const int rank = std::ranges::max(parts, {}, &Expr::rank).rank();
  return {concat(parts, normalize_axis(c.integer("axis"), rank))};
}

Dims equal_parts(const Call& c, const Size& total) {
  const auto count = static_cast<int64_t>(c.node().outputs.size());
  if (c.integer("num_outputs", count) != count)
    fail<ModelError>("num_outputs is {}, but the node has {}", c.integer("num_outputs"), count);
  if (c.opset() < 18) return Dims(count, floor_div(total, count));
  const Size each = ceil_div(total, count);
  Dims parts;
  for (int64_t i = 0; i < count; ++i) {
    const Size left = total - each * i;
    const bool whole = c.emitter().decide(at_least(left, each), true).value_or(false);
    parts.push_back(whole ? each : max(min(left, each), 0));
  }
  return parts;
}

Operands split(const Call& c) {
  const Expr x = c.input(0);
  const int axis = c.axis(x.rank(), 0);
  if (c.node().outputs.empty()) return {};
  const auto given = c.size_list("split", 1, 13);
  const Dims sizes = given && !given->empty() ? *given : equal_parts(c, x.dim(axis));
  if (sizes.size() != c.node().outputs.size())
    fail<ModelError>("there are {} sizes for {} outputs", sizes.size(), c.node().outputs.size());
  Size total;
  for (const Size& size : sizes) total += size;
  if (given) c.emitter().require_equal(total, x.dim(axis), "the parts must add up to the whole");
  if (c.opset() < 18) c.emitter().require_equal(total, x.dim(axis), "the parts must be equal");
  Operands parts;
  Size start;
  for (const Size& size : sizes) {
    parts.emplace_back(slice(x, axis, start, c.emitter().extent(size, "a part's size")));
    start += size;
  }
  return parts;
}

/// One end of a slice, counted from the front and kept within [low, high].
Size slice_end(Emitter& emitter, const Size& given, const Size& dim, const Size& low,
               const Size& high) {
  // A short constant almost surely lies inside, and a huge one outside: assuming so keeps sizes
  // plain. One in between is a cap that some inputs reach.
  constexpr int64_t kShort = 64;
  constexpr int64_t kHuge = int64_t{1} << 24;
  if (given.is_constant() && given.constant() >= kMaxExtent) return high;
  if (given.is_constant() && given.constant() <= -kMaxExtent) return low;
  const Size place = emitter.choose(at_least(given, 0), given, given + dim);
  const int64_t magnitude = given.is_constant() ? std::abs(given.constant()) : 0;
  const Symbols& symbols = emitter.symbols();
  if ((magnitude > kShort && magnitude < kHuge) || symbols.depends_on_data(place) ||
      symbols.depends_on_data(dim))
    return max(min(place, high), low);
  if (magnitude >= kHuge && emitter.insist(less_than(dim, magnitude), true))
    return given.constant() > 0 ? high : low;
  if (!emitter.insist(at_least(place, low), true)) return low;
  return emitter.insist(at_least(high, place), true) ? place : high;
}

Operands slice_axes(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr x = c.input(0);
  const auto given_axes = c.fixed_list("axes", 3, 10);
  const auto given_steps = c.fixed_list("steps", 4, 10);
  const auto starts = c.size_list("starts", 1, 10);
  const auto ends = c.size_list("ends", 2, 10);
  if (!starts || !ends) fail<ModelError>("'starts' and 'ends' must both be given");
  const ir::Axes axes = given_axes ? normalize_axes(*given_axes, x.rank())
                                   : axis_range(0, static_cast<int>(starts->size()));
  const Shape steps = given_steps.value_or(Shape(axes.size(), 1));
  if (starts->size() != axes.size() || ends->size() != axes.size() || steps.size() != axes.size())
    fail<ModelError>("starts, ends, axes and steps must be of one length");

  const ir::Slice whole{Dims(x.rank(), 0), Shape(x.rank(), 1), x.dims()};
  ir::Slice op = whole;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t step = std::clamp(steps[i], -kMaxExtent, kMaxExtent);
    if (step == 0) fail<ModelError>("a step must not be 0");
    const Size& dim = x.dim(axes[i]);
    const Size last = step > 0 ? dim : dim - 1;
    const Size start = slice_end(emitter, (*starts)[i], dim, 0, last);
    const Size end = slice_end(emitter, (*ends)[i], dim, step > 0 ? 0 : -1, last);
    const Size span = step > 0 ? end - start : start - end;
    const Size length = emitter.decide(at_least(span, 0), true) == true ? span : max(span, 0);
    // Going backwards, the start is never clamped below 0, even on an empty axis.
    const Size count = ceil_div(step > 0 ? length : min(length, dim), std::abs(step));
    op.starts[axes[i]] = count == 0 ? 0 : start;
    op.steps[axes[i]] = count == 0 || count == 1 ? 1 : step;
    op.dims[axes[i]] = count;
  }
  return {op == whole ? x : emitter.add(std::move(op), {x})};
}

Operands tile(const Call& c) {
  const Expr x = c.input(0);
  const Dims repeats = c.emitter().sizes(c.input(1), "'repeats'");
  if (repeats.size() != x.dims().size())
    fail<ModelError>("there are {} repeats for {} axes", repeats.size(), x.rank());
  Dims dims;
  bool broadcasts = true;
  for (int axis = 0; axis < x.rank(); ++axis) {
    dims.push_back(x.dim(axis) * c.emitter().extent(repeats[axis], "a repeat"));
    broadcasts &= x.dim(axis) == 1 || repeats[axis] == 1;
  }
  if (broadcasts) return {expand(x, dims)};
  Dims coordinates = indices_over(dims);
  for (int axis = 0; axis < x.rank(); ++axis)
    coordinates[axis] = mod(coordinates[axis], x.dim(axis));
  return {c.emitter().add(ir::Remap{dims, coordinates}, {x})};
}

/// Reflects or wraps as many times as it takes.
Expr pad_far(Expr x, int axis, ir::Pad::Mode mode, const Size& before, const Size& after) {
  const Size& dim = x.dim(axis);
  return remap_axis(x, axis, dim + before + after, [&](const Size& i) {
    if (mode == ir::Pad::Mode::Wrap) return mod(i - before, dim);
    const Size period = max(2 * dim - 2, 1);
    const Size phase = mod(i - before, period);
    return min(phase, period - phase);
  });
}

Expr pad_from_inside(Expr x, ir::Pad op) {
  Emitter& emitter = x.emitter();
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Size reach = max(op.before[axis], op.after[axis]);
    if (reach == 0) continue;
    emitter.require(at_least(x.dim(axis), min(reach, 1)), "an empty axis has nothing to pad with");
    if (op.mode == ir::Pad::Mode::Edge ||
        emitter.decide(less_than(reach, x.dim(axis)), true) == true)
      continue;
    x = pad_far(x, axis, op.mode, op.before[axis], op.after[axis]);
    op.before[axis] = op.after[axis] = 0;
  }
  const Dims none(x.rank(), 0);
  return op.before == none && op.after == none ? x : emitter.add(std::move(op), {x});
}

/// Cuts off what negative amounts ask for, and leaves the others.
Expr crop(Expr x, int axis, Size& before, Size& after) {
  Emitter& emitter = x.emitter();
  const auto cut = [&](Size& amount) {
    const Size whole = amount;
    if (emitter.decide(at_least(whole, 0), true) != true) amount = max(whole, 0);
    return amount - whole;
  };
  const Size front = cut(before);
  const Size back = cut(after);
  return slice(x, axis, front,
               emitter.extent(x.dim(axis) - front - back, "what is left of an axis"));
}

Operands pad_axes(const Call& c) {
  Expr x = c.input(0);
  const auto given_axes = c.fixed_list("axes", 3, 18);
  const ir::Axes axes =
      given_axes ? normalize_axes(*given_axes, x.rank()) : axis_range(0, x.rank());
  const Dims pads = c.size_list("pads", 1, 11).value_or(Dims{});
  if (pads.size() != 2 * axes.size())
    fail<ModelError>("there are {} pads for {} axes; each takes two", pads.size(), axes.size());
  ir::Pad op{ir::Pad::Mode::Fill, Dims(x.rank(), 0), Dims(x.rank(), 0)};
  for (size_t i = 0; i < axes.size(); ++i) {
    op.before[axes[i]] = pads[i];
    op.after[axes[i]] = pads[i + axes.size()];
    x = crop(x, axes[i], op.before[axes[i]], op.after[axes[i]]);
  }
  const std::string mode = c.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") {
    const bool given = c.optional(2) && c.input(2).count() != 0;
    return {pad(x, op.before, op.after,
                given ? reshape(c.input(2), {}) : number(x, c.real("value", 0)))};
  }
  using enum ir::Pad::Mode;
  op.mode = mode == "reflect" ? Reflect : mode == "edge" ? Edge : Wrap;
  return {pad_from_inside(x, std::move(op))};
}

Operands center_crop_pad(const Call& c) {
  Expr x = c.input(0);
  const ir::Axes axes =
      c.has("axes") ? normalize_axes(c.integers("axes"), x.rank()) : axis_range(0, x.rank());
  const Dims sizes = c.emitter().sizes(c.input(1), "the shape");
  if (sizes.size() != axes.size())
    fail<ModelError>("there are {} sizes for {} axes", sizes.size(), axes.size());
  ir::Remap op{x.dims()};
  for (size_t i = 0; i < axes.size(); ++i)
    op.dims[axes[i]] = c.emitter().extent(sizes[i], "a size");
  op.coordinates = indices_over(op.dims);
  for (const int axis : axes) {
    const Size excess = x.dim(axis) - op.dims[axis];
    Size& place = op.coordinates[axis];
    place += floor_div(max(excess, 0), 2) - floor_div(max(-excess, 0), 2);
    op.mask.insert(op.mask.end(), {at_least(place, 0), less_than(place, x.dim(axis))});
  }
  std::erase_if(op.mask, provably);
  const Exprs operands = op.mask.empty() ? Exprs{x} : Exprs{x, number(x, 0)};
  return {c.emitter().add(std::move(op), operands)};
}

Operands depth_to_space(const Call& c) {
  const Expr x = with_rank(c.input(0), 4, "the input");
  const int64_t block = c.positive("blocksize");
  const Dims& d = x.dims();
  const Size channels = floor_div(d[1], Size(block) * block);
  const Expr moved =
      c.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? transpose(reshape(x, {d[0], block, block, channels, d[2], d[3]}), {0, 3, 4, 1, 5, 2})
          : transpose(reshape(x, {d[0], channels, block, block, d[2], d[3]}), {0, 1, 4, 2, 5, 3});
  return {reshape(moved, {d[0], channels, d[2] * block, d[3] * block})};
}

Operands space_to_depth(const Call& c) {
  const Expr x = with_rank(c.input(0), 4, "the input");
  const int64_t block = c.positive("blocksize");
  const Size height = floor_div(x.dim(2), block);
  const Size width = floor_div(x.dim(3), block);
  const Expr whole = conform(x, {x.dim(0), x.dim(1), height * block, width * block}, "the input");
  const Expr blocks = reshape(whole, {x.dim(0), x.dim(1), height, block, width, block});
  const bool depth_first = c.choice("mode", {"DCR", "CRD"}) == "DCR";
  const Expr moved =
      transpose(blocks, depth_first ? ir::Axes{0, 3, 5, 1, 2, 4} : ir::Axes{0, 1, 3, 5, 2, 4});
  return {reshape(moved, {x.dim(0), x.dim(1) * block * block, height, width})};
}

Operands trilu(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr x = c.input(0);
  const bool upper = c.flag("upper", true);
  const Dims matrix = x.dims(x.rank() - 2, x.rank());
  const Expr k = c.optional(1) ? reshape(c.input(1), {}) : emitter.size(0);
  if (const auto known = emitter.peek(k);
      known && std::abs(known->front().constant()) <= kMaxExtent) {
    const Dims at = indices_over(x.dims());
    const Size above = at[x.rank() - 1] - at[x.rank() - 2] - known->front();
    const ir::Remap op{x.dims(), at, {at_least(upper ? above : -above, 0)}};
    return {emitter.add(op, {x, number(x, 0)})};
  }
  const Dims at = indices_over(matrix);
  const Expr diagonal = emitter.add(ir::Iota{matrix, at[1] - at[0]}, {});
  return {where(upper ? diagonal >= k : diagonal <= k, x, 0)};
}

}  // namespace

Operators movement_operators() {
  return {
      {"CenterCropPad", 18, center_crop_pad},
      {"Concat", 4, concatenate},
      {"DepthToSpace", 1, depth_to_space},
      {"Pad", 2, pad_axes},
      {"Slice", 1, slice_axes},
      {"SpaceToDepth", 1, space_to_depth},
      {"Split", 2, split},
      {"Tile", 6, tile},
      {"Transpose", 1, transpose_axes},
      {"Trilu", 14, trilu},
  };
}

}  // namespace plumb::import
