#include "rewrite/affine.h"
#include "rewrite/coordinates.h"
#include "rewrite/ranges.h"
#include "rewrite/rule.h"
#include "rewrite/sensitivity/sensitivity.h"

namespace plumb::rewrite {
namespace {

/// A larger shift may be what brings the value into a half's range, or near enough to 0 for its
/// digits to count. Without it, the value is stored wide.
constexpr double kLargestSmallShift = 4;

Match drop_shift(Node& root, const Site& site) {
  const auto* norm = root.as<ir::Norm>();
  if (!norm || !norm->centred || !site.has_one_reader(root.inputs[0])) return {};
  const auto shift = shift_step(root.inputs[0]);
  if (!shift || !is_moderate(shift->amount)) return {};
  const Dims dims = with_rank(to_dims(shift->amount.shape()), root.output()->rank());
  if (product(permuted(dims, norm->axes)) != 1) return {};
  const Value* amount = shift->node->inputs[shift->node->inputs[0] == shift->x ? 1 : 0];
  const bool is_large = magnitude_bound(amount) > kLargestSmallShift;
  return replace_root({shift->node}, [&root, is_large, x = shift->x](Builder& b) {
    if (is_large) raise_sensitivity(*x->producer, ir::Sensitivity::LayerResult);
    return b.add(root.op, {x});
  });
}

}  // namespace

extern const Rule kDropShift{
    {"drop-shift", false, "Drops a bias that the norm after it would subtract again."},
    Stage::Fold,
    drop_shift};

}  // namespace plumb::rewrite
