#include "ir/builder.h"

#include <algorithm>

namespace plumb::ir {

Node* Builder::node(Op op, std::vector<Value*> inputs,
                    std::vector<std::unique_ptr<Graph>> regions) {
  return graph_->insert(before_, std::move(op), std::move(inputs), sources_, std::move(regions));
}

Value* Builder::scalar(DType dtype, double value) {
  const Tensor exact = Tensor::scalar(value);
  return literal(Constant(dtype, is_float(dtype) ? exact : exact.to(dtype)));
}

Value* Builder::integer(DType dtype, int64_t value) {
  return literal(Constant(dtype, Tensor::scalar(value).to(is_float(dtype) ? DType::F64 : dtype)));
}

Value* Builder::size(const Size& value) {
  return value.is_constant() ? integer(DType::I64, value.constant()) : add(Iota{{}, value}, {});
}

Value* Builder::reduce(ReduceKind kind, Value* x, Axes axes) {
  std::ranges::sort(axes);
  return add(Reduce{kind, std::move(axes)}, {x});
}

Value* Builder::cast(Value* x, DType to) { return x->dtype() == to ? x : add(Cast{to}, {x}); }

Value* Builder::reshape(Value* x, Dims dims) {
  return x->dims() == dims ? x : add(Reshape{std::move(dims)}, {x});
}

Value* Builder::transpose(Value* x, Axes perm) {
  bool identity = perm.size() == x->dims().size();
  for (int axis = 0; identity && axis < x->rank(); ++axis) identity = perm[axis] == axis;
  return identity ? x : add(Transpose{std::move(perm)}, {x});
}

Value* Builder::broadcast(Value* x, Dims dims) {
  return x->dims() == dims ? x : add(Broadcast{std::move(dims)}, {x});
}

Value* Builder::slice(Value* x, int axis, const Size& start, const Size& extent, int64_t step) {
  if (start == Size(0) && step == 1 && extent == x->dims().at(axis)) return x;
  Slice op{Dims(x->rank(), 0), Shape(x->rank(), 1), x->dims()};
  op.starts.at(axis) = start;
  op.steps[axis] = step;
  op.dims[axis] = extent;
  return add(std::move(op), {x});
}

Value* Builder::concat(std::vector<Value*> parts, int axis) {
  return parts.size() == 1 ? parts.front() : add(Concat{axis}, std::move(parts));
}

}  // namespace plumb::ir
