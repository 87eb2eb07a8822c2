#include <algorithm>

#include "ir/shapes.h"
#include "rewrite/affine.h"
#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

using enum ScalarOp;

/// Both amounts as one, unless that is larger than either or near the end of the range.
std::optional<Constant> merged_amount(ScalarOp op, const Constant& a, const Constant& b) {
  const Dims dims = ir::broadcast_dims(to_dims(a.shape()), to_dims(b.shape()));
  if (product(dims).constant() > std::max(a.count(), b.count())) return {};
  const Constant both = combine(op, a, b);
  return is_moderate(a) && is_moderate(b) && is_moderate(both) ? std::optional(both) : std::nullopt;
}

Match twice(ScalarOp op, const ConstantStep& first, const ConstantStep& second) {
  const auto amount = merged_amount(op, first.amount, second.amount);
  if (!amount) return {};
  return replace_root({first.node},
                      [=](Builder& b) { return b.apply(op, {first.x, b.literal(*amount)}); });
}

Match merge_scales(Node& root, const Site& site) {
  if (const auto second = shift_step(root.output())) {
    const auto first = site.has_one_reader(second->x) ? shift_step(second->x) : std::nullopt;
    return first ? twice(Add, *first, *second) : Match();
  }
  const auto last = scale_step(root.output());
  if (!last || !site.has_one_reader(last->x)) return {};
  if (const auto first = scale_step(last->x)) return twice(Mul, *first, *last);

  // (x - mean) * scale alone stays: its subtraction is exact just where cancellation is worst.
  const auto shift = shift_step(last->x);
  const auto first = shift && site.has_one_reader(shift->x) ? scale_step(shift->x) : std::nullopt;
  if (!first) return {};
  const auto factor = merged_amount(Mul, first->amount, last->amount);
  const auto term = merged_amount(Mul, shift->amount, last->amount);
  if (!factor || !term) return {};
  return replace_root({first->node, shift->node}, [=](Builder& b) {
    return b.apply(Add, {b.apply(Mul, {first->x, b.literal(*factor)}), b.literal(*term)});
  });
}

}  // namespace

extern const Rule kMergeScales{
    {"merge-scales", false, "Merges successive constant factors and terms, in float64."},
    Stage::Fold,
    merge_scales};

}  // namespace plumb::rewrite
