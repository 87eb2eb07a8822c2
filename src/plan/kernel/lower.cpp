#include "plan/kernel/lower.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/fail.h"
#include "core/half.h"
#include "plan/coordinates.h"
#include "plan/kernel/kernel_edit.h"
#include "plan/products.h"

namespace plumb::plan {
namespace {

using I = Instruction;
using ir::ScalarOp;

/// Adds to `mask` the conditions that are not settled; false if one can never hold.
bool narrow(std::vector<Condition>& mask, const std::vector<Condition>& conditions) {
  for (const Condition& condition : conditions) {
    const auto decided = condition.decided();
    if (decided == false) return false;
    if (!decided && std::ranges::find(mask, condition) == mask.end()) mask.push_back(condition);
  }
  return true;
}

bool same(const Instruction& a, const Instruction& b) {
  if (a.type != b.type || a.args != b.args || !(a.op == b.op)) return false;
  const auto* literal = a.as<I::Literal>();
  return !literal || std::signbit(literal->real) == std::signbit(b.as<I::Literal>()->real);
}

bool has_variance_taken(const ir::Value& value) {
  return std::ranges::any_of(value.users, [](const ir::Node* user) {
    const auto* reduce = user->as<ir::Reduce>();
    return reduce && reduce->kind == ir::ReduceKind::Variance;
  });
}

/// The axis along which the indices are 0, 1, ..., extent - 1, if they are nothing else. GridSample
/// names its images and channels so.
std::optional<int> counting_axis(const ir::Value& indices, const Size& extent) {
  const Dims& dims = indices.dims();
  const auto axis = static_cast<int>(std::ranges::find(dims, extent) - dims.begin());
  if (axis == indices.rank() || indices.count() != extent) return std::nullopt;
  bool counts = false;
  if (const auto* iota = indices.producer->as<ir::Iota>()) {
    counts = iota->value == Size::index(axis, extent);
  } else if (indices.constant() && extent.constant() <= ir::Constant::kSmall) {
    const Tensor values = indices.constant()->read(DType::I64);
    int64_t next = 0;
    counts = std::ranges::all_of(values.values<int64_t>(), [&](int64_t x) { return x == next++; });
  }
  return counts ? std::optional(axis) : std::nullopt;
}

/// Mirrors a position, which may lie up to `reach` outside, into [0, extent).
Size reflect(const Size& position, const Size& extent, const Size& reach) {
  const Size period = 2 * extent - 2;
  // One mirror on each side is enough for what frameworks allow, and needs no division.
  if (provably(less_than(reach, extent))) return min(max(position, -position), period - position);
  const Size folded = mod(position, max(period, 1));
  return min(folded, period - folded);
}

}  // namespace

Lowering::Lowering(const Fusion& fusion, int group, Locate locate, const Dims& axes)
    : fusion_(fusion), group_(group), locate_(std::move(locate)) {
  kernel_.axes = group >= 0 ? fusion.groups[group].axes : axes;
  kernel_.reduced =
      group >= 0 ? fusion.groups[group].reduced : std::vector<bool>(kernel_.axes.size());
}

int Lowering::add(Instruction instruction) {
  std::set<int> indirects;
  for_each_size(std::as_const(instruction), [&](const Size& size) {
    for (const int id : size.index_ids()) {
      if (id >= kFirstIndirectId) indirects.insert(indirects_[id - kFirstIndirectId]);
    }
  });
  instruction.args.insert(instruction.args.end(), indirects.begin(), indirects.end());
  for (int position = 0; position < std::ssize(kernel_.body); ++position) {
    if (same(kernel_.body[position], instruction)) return position;
  }
  kernel_.body.push_back(std::move(instruction));
  return static_cast<int>(kernel_.body.size()) - 1;
}

int Lowering::literal(DType type, double value) {
  type = compute_type(type);
  return add({is_float(type) ? I::Literal{.real = round_to(type, value)}
                             : I::Literal{.integer = static_cast<int64_t>(value)},
              type});
}

int Lowering::apply(ScalarOp op, std::vector<int> args) {
  const DType type = ir::info(op).gives_bool ? DType::Bool : kernel_.body[args.back()].type;
  return add({I::Apply{op}, type, std::move(args)});
}

int Lowering::apply(ScalarOp op, std::vector<int> args, const Evaluation& how) {
  if (!how.as_written) return apply(op, std::move(args));
  const DType type = kernel_.body[args.back()].type;
  if (!how.correctly_rounded) return add({I::Apply{op, true}, type, std::move(args)});
  for (int& arg : args) arg = convert(arg, DType::F64);
  return convert(apply(op, std::move(args)), type);
}

int Lowering::convert(int arg, DType to) {
  return kernel_.body[arg].type == to ? arg : add({I::Convert{to}, compute_type(to), {arg}});
}

/// A value too large for fp16 is left as it is, so that the overflow watch sees it if it is stored.
int Lowering::round_within_range(int arg, DType to) {
  const int rounded = convert(arg, to);
  if (to != DType::F16) return rounded;
  return apply(ScalarOp::Select, {apply(ScalarOp::IsInf, {rounded}), arg, rounded});
}

void Lowering::match_statistics_to(const std::vector<Write>& writes,
                                   const std::vector<Buffer>& buffers) {
  const auto normalises = [&](const Write& write) {
    return fusion_.of(*write.value).follows_reduce && !fusion_.of(*write.value).per_row;
  };
  if (group_ < 0 || std::ranges::any_of(writes, normalises)) return;
  std::map<const ir::Node*, DType> widest;
  for (const Write& write : writes) {
    const DType type = buffers[write.storage.buffer].dtype;
    DType& known = widest.try_emplace(&producer_behind_views(*write.value), type).first->second;
    if (!is_half(type)) known = type;
  }
  std::erase_if(widest, [](const auto& entry) { return !is_half(entry.second); });
  stored_halves_ = std::move(widest);
}

void Lowering::write(const Write& write) {
  const ir::Value& value = *write.value;
  const Dims coordinates = group_ >= 0 ? fusion_.of(value).coordinates : indices_over(value.dims());
  const int position = element(value, coordinates);
  add({I::Store{write.storage.buffer, write.storage.address.with_indices(coordinates)},
       kernel_.body[position].type,
       {position}});
}

int Lowering::element(const ir::Value& value, const Dims& coordinates) {
  return element(value, coordinates, {});
}

int Lowering::element(const ir::Value& value, const Dims& coordinates, const Mask& mask) {
  if (is_empty(value.dims())) return literal(value.dtype(), 0);
  const ir::Node& node = *value.producer;
  const Placement& placement = fusion_.of(value);
  // Fusion has made sure that a member is only ever wanted at its own coordinates.
  const bool member = group_ >= 0 && placement.group == group_;
  const auto [first, last] = known_.equal_range(value.id);
  for (auto known = first; known != last; ++known) {
    if (member || (known->second.coordinates == coordinates && known->second.mask == mask)) {
      return known->second.position;
    }
  }

  int position = 0;
  if (node.is<ir::Literal>()) {
    position = constant(value, coordinates, mask);
  } else if (member) {
    position = compute(node, placement.coordinates, {});
  } else if (node.is<ir::Parameter>() || placement.assembled_by ||
             (placement.group >= 0 && !is_view(node))) {
    position = load(value, coordinates, mask);
  } else {
    position = compute(node, coordinates, mask);
  }
  const auto& rounded_to = fusion_.evaluations[value.id].rounded_to;
  if (rounded_to && (member || placement.group < 0))
    position = round_within_range(position, *rounded_to);
  known_.emplace(value.id, Known{coordinates, mask, position});
  return position;
}

int Lowering::constant(const ir::Value& value, const Dims& coordinates, const Mask& mask) {
  const ir::Constant& constant = *value.constant();
  if (value.producer->as<ir::Literal>()->loaded) return load(value, coordinates, mask);
  if (is_float(value.dtype())) {
    if (constant.count() == 1) {
      const Tensor exact = constant.read(DType::F64);
      return literal(value.dtype(), exact.values<double>()[0]);
    }
  } else if (constant.count() == 1) {
    const Tensor wide = constant.read(value.dtype()).to(DType::I64);
    return add({I::Literal{.integer = wide.values<int64_t>()[0]}, compute_type(value.dtype())});
  }
  return load(value, coordinates, mask);
}

int Lowering::load(const ir::Value& value, const Dims& coordinates, const Mask& mask) {
  const Storage storage = locate_(value);
  return add({I::Load{storage.buffer, storage.address.with_indices(coordinates), mask},
              compute_type(value.dtype())});
}

int Lowering::compute(const ir::Node& node, const Dims& coordinates, const Mask& mask) {
  nodes_[node.id] = &node;
  const auto operand = [&](size_t k) {
    const ir::Value& value = *node.inputs[k];
    return element(value, broadcast_coordinates(coordinates, value.dims()), mask);
  };
  if (is_view(node)) return element(*node.inputs[0], operand_coordinates(node, coordinates), mask);
  if (const auto* elementwise = node.as<ir::Elementwise>()) {
    std::vector<int> args;
    args.reserve(node.inputs.size());
    for (size_t k = 0; k < node.inputs.size(); ++k) args.push_back(operand(k));
    return apply(elementwise->op, std::move(args), fusion_.evaluations[node.output()->id]);
  }
  if (const auto* cast = node.as<ir::Cast>())
    return cast->rounds ? convert(operand(0), cast->to) : operand(0);
  if (const auto* wrap = node.as<ir::WrapIndex>()) return indirect(operand(0), wrap->extent, mask);
  if (const auto* iota = node.as<ir::Iota>()) {
    return add({I::IndexValue{iota->value.with_indices(coordinates)}, DType::I64});
  }
  if (const auto* remap = node.as<ir::Remap>()) {
    Dims inner = remap->coordinates;
    for (Size& coordinate : inner) coordinate = coordinate.with_indices(coordinates);
    Mask inside = remap->mask;
    for (Condition& c : inside) c.expression = c.expression.with_indices(coordinates);
    return either(*node.inputs[0], inner, inside, mask, [&] { return operand(1); });
  }
  if (node.is<ir::Reduce>()) return reduce(node, coordinates, mask);
  if (node.is<ir::Concat>()) return concat(node, coordinates, mask);
  if (node.is<ir::Pad>()) return pad(node, coordinates, mask);
  if (node.is<ir::Gather>() || node.is<ir::Index>()) return gather(node, coordinates, mask);
  ensure(is_product(node), "no lowering for " + ir::name_of(node.op));
  return add({I::Accumulator{}, compute_type(node.output()->dtype())});
}

int Lowering::reduce(const ir::Node& node, const Dims& coordinates, const Mask& mask) {
  const ir::ReduceKind kind = node.as<ir::Reduce>()->kind;
  const ir::Value& result = *node.output();
  if (!reduces_nothing(node)) {
    int x = element(*node.inputs[0], fusion_.of(result).operand_coordinates, {});
    const auto stored = stored_halves_.find(&producer_behind_views(*node.inputs[0]));
    if (stored != stored_halves_.end() && has_variance_taken(*node.inputs[0]))
      x = convert(x, stored->second);
    return add({I::Reduce{kind}, compute_type(result.dtype()), {x}});
  }
  if (ir::gives_positions(kind)) {
    return literal(DType::I64, 0);
  }
  const int x = element(*node.inputs[0], coordinates, mask);
  return kind == ir::ReduceKind::Variance ? apply(ScalarOp::Sub, {x, x}) : x;
}

int Lowering::either(const ir::Value& value, const Dims& coordinates, const Mask& inside,
                     const Mask& mask, const std::function<int()>& otherwise) {
  Mask test;
  Mask narrowed = mask;
  if (!narrow(test, inside) || !narrow(narrowed, test)) return otherwise();
  const int chosen = element(value, broadcast_coordinates(coordinates, value.dims()), narrowed);
  if (test.empty()) return chosen;
  const int other = otherwise();
  // A masked load gives zero by itself.
  const auto* load = kernel_.body[chosen].as<I::Load>();
  const Instruction zero{I::Literal{}, kernel_.body[chosen].type};
  if (load && load->mask == narrowed && same(kernel_.body[other], zero)) return chosen;
  return apply(ScalarOp::Select, {add({I::Test{test}, DType::Bool}), chosen, other});
}

int Lowering::concat(const ir::Node& node, const Dims& coordinates, const Mask& mask) {
  const int axis = node.as<ir::Concat>()->axis;
  std::vector<const ir::Value*> parts;
  for (const ir::Value* part : node.inputs) {
    if (!is_empty(part->dims())) parts.push_back(part);
  }
  const std::function<int(size_t, const Size&)> from = [&](size_t k, const Size& start) {
    const Size end = start + parts[k]->dims()[axis];
    Dims inner = coordinates;
    inner[axis] = coordinates[axis] - start;
    Mask inside;
    if (k > 0) inside.push_back(at_least(coordinates[axis], start));
    if (k + 1 < parts.size()) inside.push_back(less_than(coordinates[axis], end));
    return either(*parts[k], inner, inside, mask, [&] {
      return k + 1 < parts.size() ? from(k + 1, end) : literal(node.output()->dtype(), 0);
    });
  };
  return from(0, 0);
}

int Lowering::pad(const ir::Node& node, const Dims& coordinates, const Mask& mask) {
  const auto& pad = *node.as<ir::Pad>();
  const Dims& dims = node.inputs[0]->dims();
  Dims inner = coordinates;
  Mask inside;
  for (size_t k = 0; k < dims.size(); ++k) {
    if (pad.before[k] == 0 && pad.after[k] == 0) continue;
    const Size position = coordinates[k] - pad.before[k];
    // What stands in for the data's edge must exist.
    if (pad.mode != ir::Pad::Mode::Fill) inside.push_back(at_least(dims[k], 1));
    switch (pad.mode) {
      case ir::Pad::Mode::Fill:
        inner[k] = position;
        if (pad.before[k] != 0) inside.push_back(at_least(position, 0));
        if (pad.after[k] != 0) inside.push_back(less_than(position, dims[k]));
        break;
      case ir::Pad::Mode::Reflect:
        inner[k] = reflect(position, dims[k], max(pad.before[k], pad.after[k]));
        break;
      case ir::Pad::Mode::Edge: inner[k] = min(max(position, 0), dims[k] - 1); break;
      case ir::Pad::Mode::Wrap: inner[k] = mod(position, dims[k]); break;
    }
  }
  return either(*node.inputs[0], inner, inside, mask, [&] {
    if (node.inputs.size() < 2) return literal(node.output()->dtype(), 0);
    return element(*node.inputs[1], Dims(node.inputs[1]->rank(), 0), mask);
  });
}

int Lowering::indirect(int index, const Size& extent, const Mask& mask) {
  for (const int position : indirects_) {
    const auto& known = *kernel_.body[position].as<I::Indirect>();
    if (kernel_.body[position].args[0] == index && known.extent == extent && known.mask == mask) {
      return position;
    }
  }
  const int id = kFirstIndirectId + static_cast<int>(indirects_.size());
  indirects_.push_back(add({I::Indirect{id, extent, mask}, DType::I64, {index}}));
  return indirects_.back();
}

int Lowering::gather(const ir::Node& node, const Dims& coordinates, const Mask& mask) {
  const ir::Value& data = *node.inputs[0];
  Dims inner;
  Mask narrowed = mask;
  std::vector<int> checks;
  const auto look_up = [&](const ir::Value& indices, const Dims& at) {
    const Size& extent = data.dims()[inner.size()];
    if (const auto axis = counting_axis(indices, extent)) return inner.push_back(at[*axis]);
    checks.push_back(indirect(element(indices, at, mask), extent, mask));
    narrow(narrowed, {at_least(extent, 1)});
    const int id = kernel_.body[checks.back()].as<I::Indirect>()->id;
    inner.push_back(extent == 0 ? 0 : Size::index(id, extent));
  };
  if (const auto* take = node.as<ir::Gather>()) {
    const auto first = coordinates.begin() + take->axis;
    const auto last = first + node.inputs[1]->rank();
    inner.assign(coordinates.begin(), first);
    look_up(*node.inputs[1], Dims(first, last));
    inner.insert(inner.end(), last, coordinates.end());
  } else {
    for (size_t k = 1; k < node.inputs.size(); ++k) {
      look_up(*node.inputs[k], broadcast_coordinates(coordinates, node.inputs[k]->dims()));
    }
  }

  int result = element(data, inner, narrowed);
  for (const int check : checks) {
    // An index out of range is an error even where every index would give the same element.
    if (depends_on(result, check)) continue;
    result = apply(ScalarOp::Select, {apply(ScalarOp::Equal, {check, check}), result, result});
  }
  return result;
}

bool Lowering::depends_on(int position, int earlier) const {
  std::vector<bool> reached(position + 1);
  reached[position] = true;
  for (int i = position; i > earlier; --i) {
    if (!reached[i]) continue;
    for (const int arg : kernel_.body[i].args) reached[arg] = true;
  }
  return earlier <= position && reached[earlier];
}

}  // namespace plumb::plan
