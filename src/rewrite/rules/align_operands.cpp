#include "core/fail.h"
#include "rewrite/rule.h"
#include "rewrite/subpixel.h"

namespace plumb::rewrite {
namespace {

/// Of each element of x.
constexpr int64_t kLeastUses = 128;

Value* padded(Builder& b, Value* x, int axis, int64_t extent) {
  ir::Pad pad{ir::Pad::Mode::Fill, Dims(x->rank(), 0), Dims(x->rank(), 0)};
  pad.after[axis] = extent - x->dims()[axis];
  return add_folded(b, pad, {x, b.scalar(x->dtype(), 0)});
}

Match match(Node& root, const Site& site) {
  const bool multiplies =
      root.is<ir::MatMul>() && root.inputs[1]->constant() && is_matrix_type(root.output()->dtype());
  if (!multiplies && !dense_conv(root)) return {};
  Value *x = root.inputs[0], *w = root.inputs[1];
  const int x_axis = multiplies ? x->rank() - 1 : 1, w_axis = multiplies ? w->rank() - 2 : 1;
  const int64_t alignment = site.target.matrix_alignment;
  const int64_t length = w->dims()[w_axis].constant(), aligned = round_up(length, alignment);
  if (length == aligned) return {};
  // The copy of x costs about as much as a small product does, so only a large one gains.
  const int64_t uses_of_each = w->constant()->count() / length;
  if (uses_of_each < kLeastUses || (multiplies && length < alignment)) return {};
  const auto build = [=, &root](Builder& b) {
    return b.add(root.op, {padded(b, x, x_axis, aligned), padded(b, w, w_axis, aligned)});
  };
  return replace_root({}, build, fmt::format("from {} to {}", length, aligned));
}

}  // namespace

extern const Rule kAlignOperands{
    {"align-operands", false,
     "Pads input channels and summed axes with zeros to the target's alignment."},
    Stage::Align,
    match};

}  // namespace plumb::rewrite
