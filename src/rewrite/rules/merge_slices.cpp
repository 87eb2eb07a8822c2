#include "rewrite/coordinates.h"
#include "rewrite/masks.h"
#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

Match of_slice(const ir::Slice& outer, Node& inner_node) {
  const ir::Slice& inner = *inner_node.as<ir::Slice>();
  ir::Slice both = outer;
  for (size_t axis = 0; axis < both.dims.size(); ++axis) {
    both.starts[axis] = inner.starts[axis] + outer.starts[axis] * inner.steps[axis];
    if (__builtin_mul_overflow(outer.steps[axis], inner.steps[axis], &both.steps[axis])) return {};
  }
  return replace_root({&inner_node},
                      [both, x = inner_node.inputs[0]](Builder& b) { return b.add(both, {x}); });
}

Match of_concat(ir::Slice slice, const Node& concat) {
  const int axis = concat.as<ir::Concat>()->axis;
  for (Value* part : concat.inputs) {
    const auto inside = [&](const Size& place) {
      return provably(at_least(place, 0)) && provably(less_than(place, part->dims()[axis]));
    };
    Size& first = slice.starts[axis];
    if (inside(first) && inside(first + (slice.dims[axis] - 1) * slice.steps[axis]))
      return replace_root({}, [=](Builder& b) { return b.add(slice, {part}); });
    first = first - part->dims()[axis];
  }
  return {};
}

/// How many of the parts, from the first, are slices that together are all of one value.
size_t count_tiling(std::span<Value* const> parts, int axis) {
  const Node& first = *parts[0]->producer;
  if (!first.is<ir::Slice>()) return 0;
  const Value* whole = first.inputs[0];
  ir::Slice next{Dims(whole->rank(), 0), Shape(whole->rank(), 1), whole->dims()};
  for (size_t count = 1; count <= parts.size(); ++count) {
    const Node& part = *parts[count - 1]->producer;
    next.dims[axis] = parts[count - 1]->dims()[axis];
    if (!part.is<ir::Slice>() || part.inputs[0] != whole || *part.as<ir::Slice>() != next) break;
    next.starts[axis] += next.dims[axis];
    if (next.starts[axis] == whole->dims()[axis]) return count;
  }
  return 0;
}

/// Concat(Split(x), y) is Concat(x, y).
Match rejoin(const ir::Concat& concat, const Node& root) {
  for (size_t k = 0; k < root.inputs.size(); ++k) {
    const size_t count = count_tiling(std::span(root.inputs).subspan(k), concat.axis);
    if (count == 0) continue;
    Values parts = root.inputs;
    parts[k] = parts[k]->producer->inputs[0];
    const auto after = parts.begin() + static_cast<ptrdiff_t>(k) + 1;
    parts.erase(after, after + static_cast<ptrdiff_t>(count) - 1);
    return replace_root(
        {}, [=](Builder& b) { return parts.size() == 1 ? parts[0] : b.add(concat, parts); });
  }
  return {};
}

Match merge(Node& root, const Site&) {
  if (const auto* concat = root.as<ir::Concat>()) return rejoin(*concat, root);
  const auto* slice = root.as<ir::Slice>();
  if (!slice) return {};
  Node& inner = *root.inputs[0]->producer;
  if (inner.is<ir::Slice>()) return of_slice(*slice, inner);
  return inner.is<ir::Concat>() ? of_concat(*slice, inner) : Match();
}

Match from_gather(Node& root, const Site&) {
  const auto* gather = root.as<ir::Gather>();
  if (!gather || is_foldable(root.op, root.inputs)) return {};
  const Value* indices = root.inputs[1];
  const Size count = indices->count(), position = Size::index(0, count);
  auto place = integer_at(indices, reshape_coordinates({position}, {count}, indices->dims()));
  if (!place) return {};
  const Size extent = root.inputs[0]->dims()[gather->axis];
  if (provably(less_than(*place, 0))) *place += extent;
  // An index that may be out of range has to be checked at run time.
  if (!provably(at_least(*place, 0)) || !provably(less_than(*place, extent))) return {};
  const auto step = count == 1 ? Size(1) : place->stride_along(0);
  if (!step || !step->is_constant() || *step == 0) return {};
  return replace_root({}, [=, &root](Builder& b) {
    Value* slice =
        b.slice(root.inputs[0], gather->axis, *place - position * *step, count, step->constant());
    return b.reshape(slice, root.output()->dims());
  });
}

}  // namespace

extern const Rule kMergeSlices{{"merge-slices", true,
                                "Takes a slice of a slice, or of one part of a concatenation, from "
                                "the source. Rejoins the parts of a split."},
                               Stage::Simplify,
                               merge};

extern const Rule kGatherToSlice{
    {"gather-to-slice", true, "Turns a gather of evenly spaced positions into a slice."},
    Stage::Simplify,
    from_gather};

}  // namespace plumb::rewrite
