#include <cmath>

#include "rewrite/coordinates.h"
#include "rewrite/masks.h"
#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

/// Whether the bias hides exactly the keys that the causal option does.
bool is_causal(TwoValued bias, const Size& queries, const Size& keys, const Dims& at) {
  const Condition visible = at_least(at[2] + (keys - queries), at[3]);
  if (*bias.where == visible.negated())
    std::swap(bias.inside, bias.outside);
  else if (*bias.where != visible)
    return false;
  // A finite fill differs from -inf only in a row that has no visible key.
  const bool every_row_sees = provably(at_least(keys, queries));
  return bias.inside == 0 &&
         (bias.outside == -INFINITY || (bias.outside <= -1e30 && every_row_sees));
}

Match attention_mask(Node& root, const Site&) {
  if (!root.is<ir::Attention>() || root.inputs.size() < 4) return {};
  const Dims &q = root.inputs[0]->dims(), &k = root.inputs[1]->dims();
  const Dims at = indices_over({q[0], q[1], q[2], k[2]});
  const auto bias =
      two_valued_at(root.inputs[3], broadcast_coordinates(at, root.inputs[3]->dims()));
  if (!bias || !(bias->where ? is_causal(*bias, q[2], k[2], at) : bias->inside == 0)) return {};
  ir::Attention op = *root.as<ir::Attention>();
  op.options.bias_replaces = false;
  op.options.causal |= bias->where.has_value();
  return replace_root(
      {},
      [op, &root](Builder& b) { return b.add(op, {root.inputs.begin(), root.inputs.end() - 1}); },
      bias->where ? "the mask is causal" : "the mask hides nothing");
}

}  // namespace

extern const Rule kAttentionMask{
    {"attention-mask", false,
     "Drops a mask that hides nothing, and turns a triangular one into the causal option."},
    Stage::Raise,
    attention_mask};

}  // namespace plumb::rewrite
