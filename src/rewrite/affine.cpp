#include "rewrite/affine.h"

#include <algorithm>
#include <cmath>

namespace plumb::rewrite {
namespace {

std::optional<ConstantStep> step_of(const Value* value, ScalarOp op, ScalarOp inverse,
                                    double neutral) {
  Node* node = value->producer;
  const bool inverted = applied(inverse, value);
  if (!is_float(value->dtype()) || (!inverted && !applied(op, value))) return {};
  for (const auto [x, other] : either_order(*node)) {
    const Constant* amount = other->constant();
    if (!amount || amount->count() > Constant::kSmall || x->dims() != value->dims()) continue;
    if (!inverted) return ConstantStep{node, x, *amount};
    if (x == node->inputs[0])
      return ConstantStep{node, x,
                          combine(inverse, {value->dtype(), Tensor::scalar(neutral)}, *amount)};
  }
  return {};
}

}  // namespace

std::optional<ConstantStep> scale_step(const Value* value) {
  return step_of(value, ScalarOp::Mul, ScalarOp::Div, 1);
}

std::optional<ConstantStep> shift_step(const Value* value) {
  return step_of(value, ScalarOp::Add, ScalarOp::Sub, 0);
}

Constant combine(ScalarOp op, const Constant& a, const Constant& b) {
  return ir::fold(ir::Elementwise{op}, {a, b});
}

bool is_moderate(const Constant& constant) {
  const Tensor values = constant.read(DType::F64);
  return std::ranges::all_of(values.values<double>(), [](double value) {
    return value == 0 || (std::abs(value) > 1e-30 && std::abs(value) < 1e20);
  });
}

std::optional<Constant> along_axis(const Constant& constant, int axis, const Dims& dims) {
  const Size extent = with_rank(to_dims(constant.shape()), dims.size())[axis];
  if (extent != constant.count() || !dims[axis].is_constant()) return {};
  return ir::fold(ir::Broadcast{{dims[axis]}}, {ir::fold(ir::Reshape{{extent}}, {constant})});
}

}  // namespace plumb::rewrite
