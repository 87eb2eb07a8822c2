#include <algorithm>
#include <cmath>

#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

using enum ScalarOp;

bool is_neutral(ScalarOp op, double amount, DType dtype) {
  // -0 + 0 is 0, so the neutral element of float addition is -0.
  const bool zero = amount == 0, negative = std::signbit(amount);
  switch (op) {
    case Add: return zero && (negative || !is_float(dtype));
    case Sub: return zero && !negative;
    case Or:
    case Xor: return zero;
    case Mul:
    case Div:
    case Pow: return amount == 1;
    case And: return amount == 1 && dtype == DType::Bool;
    case Max: return amount == -INFINITY;
    case Min: return amount == INFINITY;
    default: return false;
  }
}

Value* passed_on(const Node& node, ScalarOp op) {
  if (op == Select) {
    if (const auto condition = splat(node.inputs[0])) return node.inputs[*condition != 0 ? 1 : 2];
    return node.inputs[1] == node.inputs[2] ? node.inputs[1] : nullptr;
  }
  if (node.inputs.size() == 1) {
    const Node* inner = applied(op, node.inputs[0]);
    return inner && (op == Not || op == Neg) ? inner->inputs[0] : nullptr;
  }
  for (const auto [x, other] : either_order(node)) {
    const auto amount = splat(other);
    if (amount && is_neutral(op, *amount, x->dtype())) return x;
    if (!info(op).commutative) break;
  }
  return nullptr;
}

/// The operand that the node gives back, perhaps broadcast.
Value* passed_on(const Node& node) {
  if (const auto* op = node.as<ir::Elementwise>()) return passed_on(node, op->op);
  const ir::Type& type = node.output()->type;
  const auto same = std::ranges::find(node.inputs, type, &Value::type);
  if (same == node.inputs.end()) return nullptr;
  if (node.is<ir::Concat>()) return *same;  // The other parts are empty.
  if (same != node.inputs.begin()) return nullptr;
  if (const auto* slice = node.as<ir::Slice>())
    return all_are(1, slice->steps) && slice->starts == Dims(type.dims.size(), 0) ? *same : nullptr;
  if (const auto* remap = node.as<ir::Remap>())
    return remap->mask.empty() && remap->coordinates == indices_over(type.dims) ? *same : nullptr;
  if (const auto* transpose = node.as<ir::Transpose>())
    return std::ranges::is_sorted(transpose->perm) ? *same : nullptr;
  const bool idle = node.is<ir::Cast>() || node.is<ir::Reshape>() || node.is<ir::Broadcast>() ||
                    node.is<ir::Pad>();
  return idle ? *same : nullptr;
}

Match remove_identity(Node& root, const Site&) {
  Value* x = passed_on(root);
  if (!x) return {};
  return replace_root({}, [x, &root](Builder& b) { return b.broadcast(x, root.output()->dims()); });
}

}  // namespace

extern const Rule kRemoveIdentity{
    {"remove-identity", true, "Removes operators that give their operand back."},
    Stage::Simplify,
    remove_identity};

}  // namespace plumb::rewrite
