#include <algorithm>
#include <ranges>

#include "core/half.h"
#include "rewrite/affine.h"
#include "rewrite/coordinates.h"
#include "rewrite/ranges.h"
#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

constexpr size_t kMostViews = 8;
/// A larger factor may be there to lift the operand out of fp16's subnormal range.
constexpr double kLargestFactor = 4;

/// Some views, and the value that they show.
struct ViewChain {
  Value* root;
  Nodes views;  ///< From the last to the first.

  explicit ViewChain(Value* value) : root(value) {
    for (; is_view(*root->producer) && views.size() < kMostViews; root = operand(root))
      views.push_back(root->producer);
  }

  Value* applied_to(Builder& b, Value* x) const {
    for (const Node* view : std::views::reverse(views)) x = b.add(view->op, {x});
    return x;
  }
};

/// Whether x shows an input of the graph to which new rows have been added.
bool is_updated_cache(Value* x) {
  const Node& update = *ViewChain(x).root->producer;
  return (update.is<ir::Concat>() || update.is<ir::Scatter>()) &&
         ViewChain(update.inputs[0]).root->producer->is<ir::Parameter>();
}

/// Attention stores its operand, which without the factor must still fit the type. A cache
/// is left to the overflow watch, since the factor would cost a copy of all of it in every call.
bool fits_unscaled(Value* x, double factor, const Site& site) {
  if (!site.stores_fp16 || x->dtype() == DType::F16) return true;
  if (factor >= 1) return factor <= kLargestFactor;
  return is_updated_cache(x) || magnitude_bound(x) <= float_format(DType::F16).largest;
}

Match attention_scale(Node& root, const Site& site) {
  if (!root.is<ir::Attention>()) return {};
  for (const int position : {0, 1}) {
    const ViewChain after(root.inputs[position]);
    const auto step = scale_step(after.root);
    const double factor = step ? step->amount.splat().value_or(0) : 0;
    ir::Attention op = *root.as<ir::Attention>();
    if (!(factor * op.options.scale > 1e-4 && factor * op.options.scale < 1e4)) continue;
    const auto reading = [=, &root](Builder& b, const ir::Attention& attention, Value* x) {
      Values inputs = root.inputs;
      inputs[position] = after.applied_to(b, x);
      return b.add(attention, inputs);
    };
    if (fits_unscaled(step->x, factor, site)) {
      op.options.scale *= factor;
      return replace_root({step->node}, [=](Builder& b) { return reading(b, op, step->x); });
    }
    // Ahead of the views, the factor can join the projection, and repeated keys stay views.
    const ViewChain before(step->x);
    if (before.views.empty() || std::ranges::any_of(before.views, &Node::is<ir::Slice>)) continue;
    const auto build = [=](Builder& b) {
      Value* scaled = b.apply(ScalarOp::Mul, {before.root, b.scalar(step->x->dtype(), factor)});
      return reading(b, op, before.applied_to(b, scaled));
    };
    return replace_root({step->node}, build, "the factor stays, since fp16 may need it");
  }
  return {};
}

}  // namespace

extern const Rule kAttentionScale{
    {"attention-scale", false,
     "Moves a constant factor of the queries or the keys into attention's scale."},
    Stage::Raise,
    attention_scale};

}  // namespace plumb::rewrite
