#include "rewrite/masks.h"

#include <algorithm>
#include <cmath>

#include "rewrite/views.h"

namespace plumb::rewrite {
namespace {

/// Masks are short expressions. The limits keep a look at any other value cheap.
constexpr int kMostNodes = 48;
constexpr int64_t kLargestTable = int64_t{1} << 26;
/// Integers up to this size are exact in a double, and cannot overflow in Size's arithmetic.
constexpr int64_t kLargestInteger = int64_t{1} << 44;

bool is_modest(const Size& size) {
  return size.bounds().lo >= -kLargestInteger && size.bounds().hi <= kLargestInteger;
}

std::optional<Size> progression_at(const Constant& constant, const Dims& coordinates) {
  if (constant.count() == 0 || constant.count() > Constant::kSmall) return {};
  const Tensor table = constant.read(DType::I64);
  const auto values = table.values<int64_t>();
  if (!std::ranges::all_of(values, [](int64_t v) { return is_modest(v); })) return {};
  Size result = values[0];
  int64_t stride = table.count();
  for (int axis = 0; axis < table.rank(); ++axis) {
    const int64_t extent = table.shape()[axis];
    stride /= extent;
    if (extent == 1) continue;
    const int64_t step = values[stride] - values[0];
    for (int64_t i = 0; i < table.count(); ++i)
      if (i / stride % extent != 0 && values[i] - values[i - stride] != step) return {};
    result += coordinates[axis] * step;
  }
  return result;
}

/// A constant whose matrices hold one value on and below some diagonal, and another above it.
std::optional<TwoValued> triangle_at(const Constant& constant, const Dims& coordinates) {
  if (constant.shape().size() < 2 || constant.count() == 0 || constant.count() > kLargestTable)
    return {};
  const int64_t rows = constant.shape().end()[-2], columns = constant.shape().back();
  const Tensor table = constant.read(DType::F64);
  const auto values = table.values<double>();
  const double below = values[(rows - 1) * columns], above = values[columns - 1];
  // The last diagonal, counted as column - row, that holds `below`.
  int64_t last = 1 - rows;
  while (last + 1 < columns && values[last + 1 < 0 ? -(last + 1) * columns : last + 1] == below)
    ++last;
  for (int64_t row = 0; row < table.count() / columns; ++row)
    for (int64_t column = 0; column < columns; ++column)
      if (values[row * columns + column] != (column - row % rows <= last ? below : above))
        return {};
  return TwoValued{at_least(last, coordinates.back() - coordinates.end()[-2]), below, above};
}

TwoValued simplified(const TwoValued& mask) {
  const std::optional<bool> holds = mask.where ? mask.where->decided() : true;
  if (!holds && mask.inside != mask.outside) return mask;
  const double value = holds.value_or(true) ? mask.inside : mask.outside;
  return {{}, value, value};
}

class Reader {
 public:
  std::optional<Size> integer(const Value* value, const Dims& at) {
    if (value->dtype() != DType::I64 || --nodes_left_ < 0) return {};
    const std::optional<Size> result = any_integer(*value->producer, at);
    return result && is_modest(*result) ? result : std::nullopt;
  }

  std::optional<TwoValued> mask(const Value* value, const Dims& at) {
    if (--nodes_left_ < 0) return {};
    const std::optional<TwoValued> result = any_mask(value, at);
    if (!result) return {};
    const double largest = std::max(std::abs(result->inside), std::abs(result->outside));
    if (is_integer(value->dtype()) && largest > kLargestInteger) return {};
    return simplified(*result);
  }

 private:
  std::optional<std::pair<Size, Size>> integers(const Node& node, const Dims& at) {
    const auto a = integer(node.inputs[0], broadcast_coordinates(at, node.inputs[0]->dims()));
    if (!a) return {};
    const auto b = integer(node.inputs[1], broadcast_coordinates(at, node.inputs[1]->dims()));
    if (!b) return {};
    return std::pair{*a, *b};
  }

  std::optional<Size> any_integer(const Node& node, const Dims& at) {
    if (const auto* iota = node.as<ir::Iota>()) return iota->value.with_indices(at);
    if (const auto* literal = node.as<ir::Literal>()) return progression_at(literal->value, at);
    if (only_rearranges(node)) return integer(node.inputs[0], source_coordinates(node, at));
    const bool adds = applied(ScalarOp::Add, node.output());
    if (!adds && !applied(ScalarOp::Sub, node.output())) return {};
    const auto pair = integers(node, at);
    if (!pair) return {};
    return adds ? pair->first + pair->second : pair->first - pair->second;
  }

  std::optional<TwoValued> comparison(const Node& node, const Dims& at) {
    const auto* op = node.as<ir::Elementwise>();
    if (!op || node.inputs.size() != 2 || !info(op->op).gives_bool) return {};
    const auto pair = integers(node, at);
    if (!pair) return {};
    const auto& [a, b] = *pair;
    return TwoValued{op->op == ScalarOp::Equal  ? equal_to(a, b)
                     : op->op == ScalarOp::Less ? less_than(a, b)
                                                : at_least(b, a),
                     1, 0};
  }

  /// Applies the node to both cases at once.
  std::optional<TwoValued> pointwise(const Node& node, const Dims& at) {
    std::optional<Condition> where;
    std::vector<Tensor> cases;
    for (const Value* input : node.inputs) {
      std::optional<TwoValued> part = mask(input, broadcast_coordinates(at, input->dims()));
      if (!part) return {};
      if (!where) where = part->where;
      if (part->where && part->where != where) {
        if (part->where->negated() != *where) return {};
        std::swap(part->inside, part->outside);
      }
      const Tensor pair({2}, std::vector{part->inside, part->outside});
      cases.push_back(is_float(input->dtype()) ? pair : pair.to(input->dtype()));
    }
    const Tensor pair = ir::evaluate(node.op, cases, {node.output()->dtype(), {2}}).to(DType::F64);
    return TwoValued{where, pair.values<double>()[0], pair.values<double>()[1]};
  }

  std::optional<TwoValued> any_mask(const Value* value, const Dims& at) {
    const Node& node = *value->producer;
    if (const auto same = splat(value)) return TwoValued{{}, *same, *same};
    if (value->constant()) return triangle_at(*value->constant(), at);
    if (only_rearranges(node)) return mask(node.inputs[0], source_coordinates(node, at));
    if (const auto* remap = node.as<ir::Remap>()) {
      const auto kept = mask(node.inputs[0], source_coordinates(node, at));
      const auto fill = splat(node.inputs[1]);
      if (remap->mask.size() != 1 || !kept || kept->where || !fill) return {};
      const Condition where{remap->mask[0].kind, remap->mask[0].expression.with_indices(at)};
      return TwoValued{where, kept->inside, *fill};
    }
    if (!node.is<ir::Elementwise>() && !node.is<ir::Cast>()) return {};
    const auto compared = comparison(node, at);
    return compared ? compared : pointwise(node, at);
  }

  int nodes_left_ = kMostNodes;
};

}  // namespace

std::optional<Size> integer_at(const Value* value, const Dims& coordinates) {
  return Reader().integer(value, coordinates);
}

std::optional<TwoValued> two_valued_at(const Value* value, const Dims& coordinates) {
  return Reader().mask(value, coordinates);
}

}  // namespace plumb::rewrite
