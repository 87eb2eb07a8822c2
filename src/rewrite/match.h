#pragma once

#include <optional>
#include <vector>

#include "ir/builder.h"

/// The small questions that rules ask of a graph, and the small things that they build.
namespace plumb::rewrite {

using ir::Axes;
using ir::Builder;
using ir::Constant;
using ir::Node;
using ir::ScalarOp;
using ir::Value;

using Nodes = std::vector<Node*>;
using Values = std::vector<Value*>;

/// The operator that gives `value`, if it is a T.
template <class T>
const T* made_by(const Value* value) {
  return value->producer->as<T>();
}

/// The node that gives `value`, if it applies `op`.
Node* applied(ScalarOp op, const Value* value);
/// The node that gives `value`, if it is such a reduction.
Node* reduced(ir::ReduceKind kind, const Value* value);

inline Value* operand(const Value* value, int position = 0) {
  return value->producer->inputs[position];
}

/// Both orders of a binary node's operands.
struct Pair {
  Value* first;
  Value* second;
};
std::vector<Pair> either_order(const Node& node);

/// The one value of all of a constant's elements, even if it is broadcast.
std::optional<double> splat(const Value* value);
/// Whether `found` is `wanted` up to the rounding of a constant or two of that type.
bool nearly(double found, double wanted, DType dtype);

/// Whether one node alone reads the value, so that replacing that node makes it dead.
bool has_one_reader(const ir::Graph& graph, const Value* value);

/// F32, F16 and BF16: the types that matrix kernels take.
inline bool is_matrix_type(DType dtype) { return is_float(dtype) && dtype != DType::F64; }

inline bool all_are(int64_t value, const Shape& shape) {
  return shape == Shape(shape.size(), value);
}

/// `dims` with ones in front, up to `rank`.
Dims with_rank(Dims dims, size_t rank);
Dims joined(Dims first, const Dims& second);
/// Elements [begin, end) of `dims`. Negative positions count from the back.
Dims part(const Dims& dims, int begin, int end);
/// begin, begin + 1, ..., end - 1.
Axes axes_between(int begin, int end);

bool is_foldable(const ir::Op& op, const Values& inputs);
/// Adds the operator, or the constant that it gives if all its operands are constants.
Value* add_folded(Builder& b, const ir::Op& op, const Values& inputs);
/// The value as a constant, if its producer can be folded.
Value* folded(Builder& b, Value* value);
/// Exchanges the last two axes.
Value* swap_last_axes(Builder& b, Value* x);
/// A Remap without the conditions that always hold. The fill is 0 unless given.
Value* remap(Builder& b, Value* x, Dims dims, Dims coordinates, std::vector<Condition> mask = {},
             const Constant& fill = {});

/// A Remap that gives 0 wherever the coordinates fall outside x.
Value* remap_or_zero(Builder& b, Value* x, Dims dims, const Dims& coordinates);

}  // namespace plumb::rewrite
