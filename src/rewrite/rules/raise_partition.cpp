// NonZero and Compress are imported as a scan and a scatter, which suit many threads. They put the
// positions of a mask's true elements first, and so are a stable sort of the mask.

#include <algorithm>

#include "rewrite/masks.h"
#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

/// Whether a vector, or a column, holds 0, 1, 2 and so on.
bool counts_up(const Value* x) {
  if (x->constant()) {
    const Tensor values = x->constant()->read(DType::I64);
    int64_t next = 0;
    return std::ranges::all_of(values.values<int64_t>(), [&](int64_t i) { return i == next++; });
  }
  Dims at(x->rank(), 0);
  at[0] = Size::index(0, x->dims()[0]);
  return integer_at(x, at) == at[0];
}

/// The Bool vector for which `order` is where(mask, scan - 1, count + position - scan).
Value* partitioned_mask(const Value* order) {
  const Node* choice = applied(ScalarOp::Select, order);
  if (!choice || choice->inputs[0]->dims() != order->dims()) return nullptr;
  Value* mask = choice->inputs[0];
  const auto is_mask = [&](const Value* x) { return made_by<ir::Cast>(x) && operand(x) == mask; };
  const Node* front = applied(ScalarOp::Sub, choice->inputs[1]);
  const Node* back = applied(ScalarOp::Sub, choice->inputs[2]);
  if (!front || !back || splat(front->inputs[1]) != 1) return nullptr;
  const Value* ranks = front->inputs[0];
  const auto* scan = made_by<ir::Scan>(ranks);
  if (!scan || scan->kind != ir::ReduceKind::Sum || !is_mask(operand(ranks))) return nullptr;
  const Node* place = applied(ScalarOp::Add, back->inputs[0]);
  if (!place || back->inputs[1] != ranks) return nullptr;
  const Node* count = reduced(ir::ReduceKind::Sum, place->inputs[0]);
  const Value* position = place->inputs[1];
  return count && count->as<ir::Reduce>()->axes == Axes{0} && is_mask(count->inputs[0]) &&
                 position->dims() == order->dims() && counts_up(position)
             ? mask
             : nullptr;
}

Match raise_partition(Node& root, const Site& site) {
  const auto* slice = root.as<ir::Slice>();
  if (site.target.matrix_alignment > 1 || !slice || slice->starts != Dims{0} ||
      slice->steps != Shape{1} || root.output()->dtype() != DType::I64 ||
      !made_by<ir::Reshape>(root.inputs[0]))
    return {};
  const Value* column = operand(root.inputs[0]);
  const auto* scatter = made_by<ir::Scatter>(column);
  if (!scatter || scatter->kind != ir::ScatterKind::Replace || column->dims()[1] != 1) return {};
  Value* mask = partitioned_mask(operand(column, 1));
  if (!mask || mask->dims()[0] != column->dims()[0] || !counts_up(operand(column, 2))) return {};
  return replace_root({column->producer}, [mask, count = slice->dims[0]](Builder& b) {
    return b.node(ir::TopK{count}, {mask})->outputs[1];
  });
}

}  // namespace

extern const Rule kRaisePartition{
    {"raise-partition", true,
     "Lists a mask's true positions in one pass, with no scan or scatter."},
    Stage::Raise,
    raise_partition};

}  // namespace plumb::rewrite
