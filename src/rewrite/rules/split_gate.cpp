#include "rewrite/affine.h"
#include "rewrite/rule.h"
#include "rewrite/views.h"

namespace plumb::rewrite {
namespace {

/// x times constant weights, with a bias if it has one.
struct Projection {
  Value* x = nullptr;
  Value* weights = nullptr;
  std::optional<Constant> bias;
  Nodes nodes;
};

std::optional<Projection> as_projection(Value* y, const Site& site) {
  Projection found;
  if (const auto shift = shift_step(y)) {
    found.bias = along_axis(shift->amount, y->rank() - 1, y->dims());
    if (!found.bias || !site.has_one_reader(shift->x)) return {};
    found.nodes.push_back(shift->node);
    y = shift->x;
  }
  if (!made_by<ir::MatMul>(y) || y->producer->inputs.size() != 2) return {};
  found.x = operand(y, 0);
  found.weights = operand(y, 1);
  found.nodes.push_back(y->producer);
  const bool plain = is_matrix_type(found.x->dtype()) && found.weights->constant() &&
                     found.weights->rank() == 2 && site.has_one_reader(found.weights);
  return plain ? std::optional(found) : std::nullopt;
}

/// Whether the value is half of the columns of another, and has one reader.
bool is_half_of_columns(const Value* value, const Site& site) {
  const auto* slice = made_by<ir::Slice>(value);
  if (!slice || !site.has_one_reader(value) || !all_are(1, slice->steps)) return false;
  const Dims& whole = operand(value)->dims();
  return part(whole, 0, -1) == part(value->dims(), 0, -1) &&
         whole.back() == 2 * value->dims().back() && slice->starts.back().is_constant();
}

Value* build_columns(Builder& b, const Projection& projection, const Value* half) {
  const Size start = made_by<ir::Slice>(half)->starts.back(), count = half->dims().back();
  Value* y =
      b.add(ir::MatMul{}, {projection.x, folded(b, b.slice(projection.weights, 1, start, count))});
  if (!projection.bias) return y;
  return b.apply(ScalarOp::Add,
                 {y, folded(b, b.slice(b.literal(*projection.bias), 0, start, count))});
}

/// An epilogue has only one column at hand, so it cannot pair the halves. With two products, the
/// first applies the activation and the second multiplies by that.
Match split_gate(Node& root, const Site& site) {
  if (!site.target.has_tensor_cores || !applied(ScalarOp::Mul, root.output())) return {};
  for (const Pair& pair : either_order(root)) {
    Value* values = pair.first;
    Node* activation = pair.second->producer;
    if (!activation->is<ir::Elementwise>() || activation->inputs.size() != 1) continue;
    Value* gates = activation->inputs[0];
    if (!site.has_one_reader(pair.second) || !is_half_of_columns(values, site) ||
        !is_half_of_columns(gates, site))
      continue;
    Value* whole = operand(values);
    if (operand(gates) != whole || whole->users.size() != 2 || site.graph.is_result(whole))
      continue;
    auto projection = as_projection(whole, site);
    if (!projection) continue;
    Nodes matched = projection->nodes;
    matched.insert(matched.end(), {values->producer, gates->producer, activation});
    return replace_root(matched, [=](Builder& b) {
      Value* gate = b.add(activation->op, {build_columns(b, *projection, gates)});
      return b.apply(ScalarOp::Mul, {build_columns(b, *projection, values), gate});
    });
  }
  return {};
}

}  // namespace

extern const Rule kSplitGate{
    {"split-gate", false,
     "Computes a projection whose one half gates the other, as in GEGLU, as two products."},
    Stage::Restructure,
    split_gate};

}  // namespace plumb::rewrite
