#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

using enum ScalarOp;
using ir::ReduceKind;

Match match_softmax_quotient(Value* powers, Value* sum, Nodes matched, const Site& site) {
  Node *exp = applied(Exp, powers), *total = reduced(ReduceKind::Sum, sum);
  if (!exp || !total || total->inputs[0] != powers) return {};
  const Axes& axes = total->as<ir::Reduce>()->axes;
  const bool used_elsewhere = powers->users.size() > 2 || !site.has_one_reader(sum);
  if (axes.size() != 1 || used_elsewhere) return {};
  matched.insert(matched.end(), {exp, total});

  Value* x = exp->inputs[0];
  if (Node* shift = applied(Sub, x)) {
    Node* largest = reduced(ReduceKind::Max, shift->inputs[1]);
    if (largest && largest->inputs[0] == shift->inputs[0] &&
        largest->as<ir::Reduce>()->axes == axes) {
      matched.insert(matched.end(), {shift, largest});
      x = shift->inputs[0];
    }
  }
  return replace_root(matched,
                      [x, axis = axes[0]](Builder& b) { return b.add(ir::Softmax{axis}, {x}); });
}

Match raise_softmax(Node& root, const Site& site) {
  if (applied(Div, root.output()))
    return match_softmax_quotient(root.inputs[0], root.inputs[1], {}, site);
  if (!applied(Mul, root.output())) return {};
  for (const auto [powers, factor] : either_order(root)) {
    Node* reciprocal = applied(Div, factor);
    if (reciprocal && splat(reciprocal->inputs[0]) == 1 && powers->dims() == root.output()->dims())
      return match_softmax_quotient(powers, reciprocal->inputs[1], {reciprocal}, site);
  }
  return {};
}

}  // namespace

extern const Rule kRaiseSoftmax{
    {"raise-softmax", false, "Recognises exp(x - max) / sum."}, Stage::Raise, raise_softmax};

}  // namespace plumb::rewrite
