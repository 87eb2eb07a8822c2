#include "rewrite/match.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/half.h"

namespace plumb::rewrite {

Node* applied(ScalarOp op, const Value* value) {
  const auto* found = made_by<ir::Elementwise>(value);
  return found && found->op == op ? value->producer : nullptr;
}

Node* reduced(ir::ReduceKind kind, const Value* value) {
  const auto* found = made_by<ir::Reduce>(value);
  return found && found->kind == kind ? value->producer : nullptr;
}

std::vector<Pair> either_order(const Node& node) {
  return {{node.inputs[0], node.inputs[1]}, {node.inputs[1], node.inputs[0]}};
}

std::optional<double> splat(const Value* value) {
  if (made_by<ir::Broadcast>(value)) value = operand(value);
  return value->constant() ? value->constant()->splat() : std::nullopt;
}

bool nearly(double found, double wanted, DType dtype) {
  const double unit = std::ldexp(1.0, 1 - float_format(dtype).significand_bits);
  return std::abs(found - wanted) <= unit * std::abs(wanted);
}

bool has_one_reader(const ir::Graph& graph, const Value* value) {
  const Nodes& users = value->users;
  return !users.empty() && !graph.is_result(value) &&
         std::ranges::all_of(users, [&](const Node* user) { return user == users.front(); });
}

Dims with_rank(Dims dims, size_t rank) {
  if (dims.size() < rank) dims.insert(dims.begin(), rank - dims.size(), Size(1));
  return dims;
}

Dims joined(Dims first, const Dims& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Dims part(const Dims& dims, int begin, int end) {
  const auto at = [&](int position) {
    return (position < 0 ? dims.end() : dims.begin()) + position;
  };
  return {at(begin), at(end)};
}

Axes axes_between(int begin, int end) {
  Axes axes(end - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

bool is_foldable(const ir::Op& op, const Values& inputs) {
  return std::ranges::all_of(inputs, &Value::constant) && ir::can_evaluate(op);
}

Value* add_folded(Builder& b, const ir::Op& op, const Values& inputs) {
  if (!is_foldable(op, inputs)) return b.add(op, inputs);
  std::vector<Constant> operands;
  for (const Value* input : inputs) operands.push_back(*input->constant());
  return b.literal(ir::fold(op, operands));
}

Value* folded(Builder& b, Value* value) {
  const Node& node = *value->producer;
  return is_foldable(node.op, node.inputs) ? add_folded(b, node.op, node.inputs) : value;
}

Value* swap_last_axes(Builder& b, Value* x) {
  Axes perm = axes_between(0, x->rank());
  std::swap(perm.back(), perm.end()[-2]);
  return add_folded(b, ir::Transpose{perm}, {x});
}

Value* remap(Builder& b, Value* x, Dims dims, Dims coordinates, std::vector<Condition> mask,
             const Constant& fill) {
  std::erase_if(mask, provably);
  Values inputs{x};
  if (!mask.empty()) inputs.push_back(fill.defined() ? b.literal(fill) : b.scalar(x->dtype(), 0));
  return b.add(ir::Remap{std::move(dims), std::move(coordinates), std::move(mask)}, inputs);
}

Value* remap_or_zero(Builder& b, Value* x, Dims dims, const Dims& coordinates) {
  std::vector<Condition> mask;
  for (int axis = 0; axis < x->rank(); ++axis)
    mask.insert(mask.end(),
                {at_least(coordinates[axis], 0), less_than(coordinates[axis], x->dims()[axis])});
  return remap(b, x, std::move(dims), coordinates, std::move(mask));
}

}  // namespace plumb::rewrite
