#include <algorithm>

#include "rewrite/coordinates.h"
#include "rewrite/rule.h"
#include "rewrite/subpixel.h"

namespace plumb::rewrite {
namespace {

/// With fewer, the part saves too little to pay for a kernel of its own.
constexpr int64_t kFewestRepeats = 4;

Value* upsample(Builder& b, Value* small, const Shape& factors, const Dims& dims) {
  Dims at = indices_over(dims);
  for (size_t axis = 0; axis < factors.size(); ++axis)
    at[2 + axis] = floor_div(at[2 + axis], factors[axis]);
  return remap(b, small, dims, at, {});
}

/// The small image's convolution comes first, so that the sum joins the other's epilogue.
Value* build_upsample_last(Builder& b, const Node& conv, size_t position, const Upsampling& up) {
  Values others = conv.inputs[0]->producer->inputs;
  Value* w = conv.inputs[1];
  Size start = 0;
  for (size_t k = 0; k < position; ++k) start += others[k]->dims()[1];
  const Size end = start + up.x->dims()[1];
  others.erase(others.begin() + static_cast<ptrdiff_t>(position));
  const auto channels = [&](const Size& from, const Size& to) {
    return folded(b, b.slice(w, 1, from, to - from));
  };
  Value* small = b.add(conv.op, {up.x, channels(start, end)});
  Value* repeated = upsample(b, small, up.factors, conv.output()->dims());
  Value* rest = add_folded(b, ir::Concat{1}, {channels(0, start), channels(end, w->dims()[1])});
  return b.apply(ScalarOp::Add, {b.add(conv.op, {b.concat(others, 1), rest}), repeated});
}

Match upsample_last(Node& root, const Site& site) {
  const ir::Conv* conv = dense_conv(root);
  if (!conv || conv->window != plain_window(Shape(conv->window.kernel.size(), 1))) return {};
  const Value* whole = root.inputs[0];
  const auto* concat = made_by<ir::Concat>(whole);
  const Values& parts = whole->producer->inputs;
  if (!concat || concat->axis != 1 || parts.size() < 2 || !site.has_one_reader(whole)) return {};
  const auto is_aligned = [&](const Value* part) {
    const Size& channels = part->dims()[1];
    return channels.is_constant() && channels != 0 &&
           channels.constant() % site.target.matrix_alignment == 0;
  };
  if (!std::ranges::all_of(parts, is_aligned)) return {};
  for (size_t k = 0; k < parts.size(); ++k) {
    const auto up = nearest_upsampling(parts[k]);
    if (!up || element_count(up->factors) < kFewestRepeats ||
        parts[k]->dims()[1].constant() < root.output()->dims()[1].constant())
      continue;
    Nodes matched = up->nodes;
    matched.push_back(whole->producer);
    return replace_root(matched,
                        [=, &root](Builder& b) { return build_upsample_last(b, root, k, *up); });
  }
  return {};
}

}  // namespace

extern const Rule kUpsampleLast{
    {"upsample-last", false,
     "Convolves the upsampled part of a 1x1 convolution's input at its low resolution."},
    Stage::Restructure,
    upsample_last};

}  // namespace plumb::rewrite
