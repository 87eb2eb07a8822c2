#include "rewrite/rule.h"
#include "rewrite/views.h"

namespace plumb::rewrite {
namespace {

using enum ScalarOp;
using ir::ReduceKind;

/// The Conv whose channels, ordered [phase, channel], x is a pixel shuffle of.
Value* shuffled_conv(Value* x) {
  const Dims at = indices_over(x->dims());
  for (const Origin& origin : origins_of(x, at)) {
    if (!is_bijective_view(*origin.path.back())) break;
    const Value* y = origin.value;
    if (made_by<ir::Conv>(y) && y->dims()[0] == x->dims()[0] && y->dims()[1] != x->dims()[1] &&
        divide_exactly(y->dims()[1], x->dims()[1]) && origin.coordinates[0] == at[0] &&
        mod(origin.coordinates[1], x->dims()[1]) == at[1])
      return origin.value;
  }
  return nullptr;
}

/// The phases are equally large, so the whole variance is the mean of theirs plus that of their
/// means.
Value* build(Builder& b, Value* x, Value* y, double epsilon) {
  const Size batch = x->dims()[0], channels = x->dims()[1];
  const auto by_phase = [&](ReduceKind kind) {
    return b.reshape(b.reduce(kind, y, axes_between(2, y->rank())),
                     {batch, floor_div(y->dims()[1], channels), channels});
  };
  Value* means = by_phase(ReduceKind::Mean);
  Value* variances = by_phase(ReduceKind::Variance);
  Value* mean = b.reduce(ReduceKind::Mean, means, {1});
  Value* offsets = b.apply(Sub, {means, mean});
  Value* variance =
      b.reduce(ReduceKind::Mean, b.apply(Add, {variances, b.apply(Mul, {offsets, offsets})}), {1});
  Value* factor = b.apply(Rsqrt, {b.apply(Add, {variance, b.scalar(x->dtype(), epsilon)})});
  const Dims per_channel = joined({batch, channels}, Dims(x->rank() - 2, 1));
  Value* centred = b.apply(Sub, {x, b.reshape(mean, per_channel)});
  return b.apply(Mul, {centred, b.reshape(factor, per_channel)});
}

Match match(Node& root, const Site& site) {
  const auto* norm = root.as<ir::Norm>();
  if (!norm || !norm->centred || !site.target.reduces_in_epilogues) return {};
  Value* x = root.inputs[0];
  if (x->rank() < 3 || is_empty(x->dims()) || norm->axes != axes_between(2, x->rank())) return {};
  Value* y = shuffled_conv(x);
  if (!y) return {};
  return replace_root({}, [=](Builder& b) { return build(b, x, y, norm->epsilon); });
}

}  // namespace

extern const Rule kSplitNorm{
    {"split-norm", false,
     "Takes an instance norm's statistics phase by phase, before a pixel shuffle."},
    Stage::Align,
    match};

}  // namespace plumb::rewrite
