#include "import/knowledge.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "core/fail.h"

namespace plumb::import {
namespace {

Shape shape_of(const ir::Value* value) { return static_shape(value->dims()).value(); }

Element unknown(ir::Value* value, int64_t position) {
  return {.origin = value, .position = position};
}

bool is_arithmetic(const ir::Node& node) {
  return node.is<ir::Elementwise>() || node.is<ir::Cast>();
}

/// Whether the operator only rearranges elements; if so, whether this operand's are among them.
std::optional<bool> moves_operand(const ir::Node& node, size_t operand) {
  if (node.is<ir::Gather>() || node.is<ir::Index>()) return operand == 0;
  if (const auto* scatter = node.as<ir::Scatter>(); scatter != nullptr)
    return scatter->kind == ir::ScatterKind::Replace ? std::optional(operand != 1) : std::nullopt;
  if (node.is<ir::Reshape>() || node.is<ir::Transpose>() || node.is<ir::Broadcast>() ||
      node.is<ir::Slice>() || node.is<ir::Concat>() || node.is<ir::Pad>() || node.is<ir::Remap>())
    return true;
  return std::nullopt;
}

Tensor positions(const Shape& shape, int64_t first) {
  std::vector<int64_t> values(element_count(shape));
  std::iota(values.begin(), values.end(), first);
  return {shape, values};
}

/// For each element of a tensor of shape `to`, the element of `from` that broadcasts to it.
std::vector<int64_t> broadcast_positions(const Shape& from, const Shape& to) {
  const Dims dims = to_dims(to);
  const Tensor spread = ir::evaluate(ir::Broadcast{dims}, {positions(from, 0)}, {DType::I64, dims});
  return {spread.values<int64_t>().begin(), spread.values<int64_t>().end()};
}

Elements enumerate(const ir::Iota& iota, const Shape& shape) {
  Elements elements;
  Dims point(shape.size());
  for (int64_t flat = 0; flat < element_count(shape); ++flat) {
    int64_t rest = flat;
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis])
      point[axis] = rest % shape[axis];
    elements.push_back({iota.value.with_indices(point)});
  }
  return elements;
}

}  // namespace

bool Knowledge::is_small(const ir::Value& value, int64_t limit) {
  int64_t count = 1;
  for (const Size& dim : value.dims()) {
    if (!dim.is_constant() || dim.constant() > limit) return false;
    count *= dim.constant();
    if (count > limit) return false;
  }
  return true;
}

void Knowledge::define(ir::Value* value, const Dims& sizes) {
  Elements& elements = table_[value];
  for (const Size& size : sizes) elements.push_back({size});
}

std::vector<ir::Value*> Knowledge::dependencies(ir::Value* value) const {
  if (const auto found = aliases_.find(value); found != aliases_.end()) return {found->second};
  const ir::Node& node = *value->producer;
  const bool possible =
      node.outputs.size() == 1 && ir::can_evaluate(node.op) &&
      std::ranges::all_of(node.inputs, [](const ir::Value* input) { return is_small(*input); });
  return possible ? node.inputs : std::vector<ir::Value*>{};
}

// With a stack of its own, since a chain of small operators may be of any length.
const Elements& Knowledge::elements(ir::Value* value, const Settle& settle) {
  std::vector<ir::Value*> pending{value};
  while (!pending.empty()) {
    ir::Value* top = pending.back();
    const size_t before = pending.size();
    if (!table_.contains(top)) {
      for (ir::Value* needed : dependencies(top))
        if (!table_.contains(needed)) pending.push_back(needed);
      if (pending.size() > before) continue;
      table_.emplace(top, derive(top, settle));
    }
    pending.pop_back();
  }
  return table_.at(value);
}

std::vector<ir::Value*> Knowledge::unknown_sources(ir::Value* value) const {
  std::vector<ir::Value*> sources;
  std::vector<ir::Value*> pending{value};
  std::unordered_set<ir::Value*> seen{value};
  while (!pending.empty()) {
    ir::Value* next = pending.back();
    pending.pop_back();
    if (std::ranges::all_of(table_.at(next), &Element::known)) continue;
    const std::vector<ir::Value*> needed = dependencies(next);
    if (needed.empty()) sources.push_back(next);
    for (ir::Value* input : needed)
      if (seen.insert(input).second) pending.push_back(input);
  }
  return sources;
}

Elements Knowledge::derive(ir::Value* value, const Settle& settle) const {
  if (const auto found = aliases_.find(value); found != aliases_.end())
    return table_.at(found->second);
  const ir::Node& node = *value->producer;
  const Shape shape = shape_of(value);
  if (const ir::Constant* constant = value->constant())
    return to_elements(constant->read(value->dtype()));
  if (const auto* iota = node.as<ir::Iota>()) return enumerate(*iota, shape);
  if (!dependencies(value).empty()) {
    try {
      if (auto elements = evaluate(node, settle)) return std::move(*elements);
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch)
      // An index out of range or an overflow is for the device to meet, if the node ever runs.
    }
  }
  Elements elements;
  for (int64_t i = 0; i < element_count(shape); ++i) elements.push_back(unknown(value, i));
  return elements;
}

std::optional<Elements> Knowledge::evaluate(const ir::Node& node, const Settle& settle) const {
  const auto is_constant = [&](ir::Value* input) {
    return std::ranges::all_of(table_.at(input), &Element::constant);
  };
  if (std::ranges::all_of(node.inputs, is_constant)) {
    std::vector<Tensor> operands;
    for (ir::Value* input : node.inputs)
      operands.push_back(to_tensor(table_.at(input), input->dtype(), shape_of(input)));
    const ir::Type& type = node.output()->type;
    return to_elements(ir::evaluate(node.op, operands, type).to(type.dtype));
  }
  if (is_arithmetic(node)) return arithmetic(node, settle);
  if (node.is<ir::Reduce>()) return reduced(node, settle);
  return moved(node);
}

Elements Knowledge::arithmetic(const ir::Node& node, const Settle& settle) const {
  const Shape shape = shape_of(node.output());
  std::vector<std::vector<int64_t>> sources;
  std::vector<DType> types;
  for (ir::Value* input : node.inputs) {
    sources.push_back(broadcast_positions(shape_of(input), shape));
    types.push_back(input->dtype());
  }
  Elements result;
  for (int64_t i = 0; i < element_count(shape); ++i) {
    Elements operands;
    for (size_t k = 0; k < node.inputs.size(); ++k)
      operands.push_back(table_.at(node.inputs[k])[sources[k][i]]);
    result.push_back(std::ranges::all_of(operands, &Element::known)
                         ? compute(node.op, operands, types, node.output()->dtype(), settle)
                         : unknown(node.output(), i));
  }
  return result;
}

std::optional<Elements> Knowledge::reduced(const ir::Node& node, const Settle& settle) const {
  ir::Elementwise step{};
  switch (node.as<ir::Reduce>()->kind) {
    case ir::ReduceKind::Sum: step.op = ir::ScalarOp::Add; break;
    case ir::ReduceKind::Prod: step.op = ir::ScalarOp::Mul; break;
    case ir::ReduceKind::Max: step.op = ir::ScalarOp::Max; break;
    case ir::ReduceKind::Min: step.op = ir::ScalarOp::Min; break;
    default: return std::nullopt;
  }
  const Elements& operand = table_.at(node.inputs[0]);
  const DType type = node.output()->dtype();
  if (!std::ranges::all_of(operand, &Element::known) || type == DType::Bool) return std::nullopt;
  const auto targets = broadcast_positions(shape_of(node.output()), shape_of(node.inputs[0]));
  Elements result(element_count(shape_of(node.output())), unknown(node.output(), 0));
  for (size_t i = 0; i < operand.size(); ++i) {
    Element& total = result[targets[i]];
    total =
        total.known() ? compute(step, {total, operand[i]}, {type, type}, type, settle) : operand[i];
  }
  return result;
}

// Runs the operator on the elements' positions, to see where each goes.
std::optional<Elements> Knowledge::moved(const ir::Node& node) const {
  Elements pool;
  std::vector<Tensor> operands;
  for (size_t k = 0; k < node.inputs.size(); ++k) {
    ir::Value* input = node.inputs[k];
    const Elements& elements = table_.at(input);
    const auto is_moved = moves_operand(node, k);
    if (is_moved.value_or(false)) {
      operands.push_back(positions(shape_of(input), static_cast<int64_t>(pool.size())));
      pool.insert(pool.end(), elements.begin(), elements.end());
    } else if (is_moved && std::ranges::all_of(elements, &Element::constant)) {
      operands.push_back(to_tensor(elements, input->dtype(), shape_of(input)));
    } else {
      return std::nullopt;
    }
  }
  const Tensor picks = ir::evaluate(node.op, operands, {DType::I64, node.output()->dims()});
  Elements result;
  for (const int64_t pick : picks.values<int64_t>()) result.push_back(pool[pick]);
  return result;
}

}  // namespace plumb::import
