#include <cmath>

#include "core/integers.h"
#include "rewrite/affine.h"
#include "rewrite/ranges.h"
#include "rewrite/rewrite.h"
#include "rewrite/rule.h"
#include "rewrite/views.h"

namespace plumb::rewrite {
namespace {

/// The new columns must be this many times fewer than the keys, whose bias they save storing.
constexpr int64_t kKeysPerColumn = 4;
/// Of the power of two that stands for 1 / scale, which any half must hold.
constexpr int kLargestExponent = 10;

/// For keys on a grid, bias[query, (y, x)] = by_row[query, y] + by_column[query, x].
struct GridBias {
  std::array<Value*, 2> terms;
  std::array<int64_t, 2> extents;
  Nodes nodes;
};

bool is_widened(const Value* value) {
  return made_by<ir::Cast>(value) && is_float(value->dtype()) &&
         is_float(operand(value)->dtype()) &&
         bit_size(value->dtype()) > bit_size(operand(value)->dtype());
}

/// The value whose elements these are, but for a constant factor.
const Value* source_of(const Value* value) {
  for (;;) {
    if (const auto scale = scale_step(value)) {
      value = scale->x;
    } else if (only_rearranges(*value->producer)) {
      value = operand(value);
    } else {
      return value;
    }
  }
}

/// Such a term is finite if the queries are. A mask would not do: its -inf would meet the zeros of
/// the other keys.
bool is_queries_times_table(const Value* term, const Value* q) {
  while (is_view(*term->producer) || is_widened(term)) term = operand(term);
  return made_by<ir::MatMul>(term) && std::isfinite(magnitude_bound(operand(term, 1))) &&
         source_of(operand(term)) == source_of(q);
}

std::optional<GridBias> grid_bias(Value* bias, const Value* q, const Size& keys) {
  const Size rows = product(part(q->dims(), 0, 3));
  Nodes nodes;
  for (; made_by<ir::Reshape>(bias) || is_widened(bias); bias = operand(bias))
    nodes.push_back(bias->producer);
  Node* sum = applied(ScalarOp::Add, bias);
  if (!sum || bias->rank() < 3 || bias->count() != rows * keys) return {};
  const auto grid = static_shape(part(bias->dims(), -2, bias->rank()));
  if (!grid || element_count(*grid) != keys) return {};
  nodes.push_back(sum);
  const Dims queries = part(bias->dims(), 0, -2);
  for (const auto& [by_row, by_column] : either_order(*sum)) {
    if (by_row->dims() == joined(queries, {(*grid)[0], 1}) &&
        by_column->dims() == joined(queries, {1, (*grid)[1]}) &&
        is_queries_times_table(by_row, q) && is_queries_times_table(by_column, q))
      return GridBias{{by_row, by_column}, {(*grid)[0], (*grid)[1]}, nodes};
  }
  return {};
}

/// [1, 1, keys, columns]: `mark` at each key's y, and at its x counted from `first_x`.
Tensor key_marks(const GridBias& bias, int64_t first_x, int64_t columns, double mark) {
  const auto [height, width] = bias.extents;
  Tensor marks(DType::F64, {1, 1, height * width, columns});
  for (int64_t key = 0; key < height * width; ++key) {
    const std::span<double> row = marks.values<double>().subspan(key * columns, columns);
    row[key / width] = row[first_x + key % width] = mark;
  }
  return marks;
}

/// scale * (q k' + terms marks') is the old score. The mark is a power of two, so it is exact in a
/// half, and what is left of 1 / scale for the terms is at most 1.
Value* build_wider_heads(Builder& b, const Node& root, const GridBias& bias, int exponent,
                         int64_t alignment) {
  const auto& op = *root.as<ir::Attention>();
  Value *q = root.inputs[0], *k = root.inputs[1];
  const double mark = std::ldexp(1.0, exponent), rest = 1 / (op.options.scale * mark);
  Values parts{q};
  for (const int axis : {0, 1}) {
    const int64_t extent = bias.extents[axis];
    Value* term =
        b.reshape(b.cast(bias.terms[axis], q->dtype()), joined(part(q->dims(), 0, 3), {extent}));
    if (!nearly(rest, 1, DType::F32))
      term = b.apply(ScalarOp::Mul, {term, b.scalar(q->dtype(), rest)});
    const Dims dims = joined(part(q->dims(), 0, 3), {round_up(extent, alignment)});
    parts.push_back(dims == term->dims() ? term : remap_or_zero(b, term, dims, indices_over(dims)));
  }
  const int64_t first_x = parts[1]->dims()[3].constant();
  const int64_t columns = first_x + parts[2]->dims()[3].constant();
  Value* marks = b.literal(Constant(k->dtype(), key_marks(bias, first_x, columns, mark)));
  marks = b.broadcast(marks, joined(part(k->dims(), 0, 3), {columns}));
  return b.add(op, {b.concat(parts, 3), b.concat({k, marks}, 3), root.inputs[2]});
}

Match bias_as_columns(Node& root, const Site& site) {
  const auto* attention = root.as<ir::Attention>();
  if (!attention || root.inputs.size() < 4 || !site.target.has_tensor_cores) return {};
  const Dims &q = root.inputs[0]->dims(), &k = root.inputs[1]->dims();
  const ir::AttentionOptions& options = attention->options;
  if (!(site.stores_halves || is_half(root.output()->dtype())) || is_empty(q)) return {};
  if (options.bias_replaces || !(options.scale > 0) || !q[3].is_constant()) return {};
  const auto bias = grid_bias(root.inputs[3], root.inputs[0], k[2]);
  if (!bias) return {};
  const int64_t alignment = site.target.matrix_alignment;
  const int64_t columns =
      round_up(bias->extents[0], alignment) + round_up(bias->extents[1], alignment);
  // A scale that is the square of a rounded root may be just under a power of two.
  const double exponent = std::ceil(-std::log2(options.scale) - 1e-6);
  if (columns * kKeysPerColumn > k[2].constant() || q[3].constant() + columns > kMaxHeadSize ||
      std::abs(exponent) > kLargestExponent)
    return {};
  return replace_root(bias->nodes, [=, &root](Builder& b) {
    return build_wider_heads(b, root, *bias, static_cast<int>(exponent), alignment);
  });
}

}  // namespace

extern const Rule kBiasAsColumns{
    {"bias-as-columns", false,
     "Makes a decomposed relative-position bias further columns of the queries and the keys."},
    Stage::Restructure,
    bias_as_columns};

}  // namespace plumb::rewrite
