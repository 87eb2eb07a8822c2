#include "rewrite/affine.h"
#include "rewrite/coordinates.h"
#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

constexpr size_t kMostViews = 8;

Match attention_scale(Node& root, const Site&) {
  if (!root.is<ir::Attention>()) return {};
  for (const int position : {0, 1}) {
    Nodes views;
    const Value* scaled = root.inputs[position];
    for (; is_view(*scaled->producer) && views.size() < kMostViews; scaled = operand(scaled))
      views.push_back(scaled->producer);
    const auto step = scale_step(scaled);
    ir::Attention op = *root.as<ir::Attention>();
    op.options.scale *= step ? step->amount.splat().value_or(0) : 0;
    // A factor far from 1 may be there to bring the operand into a half's range.
    if (!(op.options.scale > 1e-4 && op.options.scale < 1e4)) continue;
    return replace_root({step->node}, [=, &root](Builder& b) {
      Values inputs = root.inputs;
      inputs[position] = step->x;
      for (auto view = views.rbegin(); view != views.rend(); ++view)
        inputs[position] = b.add((*view)->op, {inputs[position]});
      return b.add(op, inputs);
    });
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
