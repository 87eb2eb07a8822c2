#pragma once

#include "ir/graph.h"

namespace plumb::ir {

/// Adds nodes at one place in a graph, on behalf of some source nodes.
class Builder {
 public:
  explicit Builder(Graph& graph, Node* before = nullptr, Sources sources = {})
      : graph_(&graph), before_(before), sources_(std::move(sources)) {}

  Graph& graph() const { return *graph_; }
  const Sources& sources() const { return sources_; }
  void set_sources(Sources sources) { sources_ = std::move(sources); }

  Node* node(Op op, std::vector<Value*> inputs, std::vector<std::unique_ptr<Graph>> regions = {});
  Value* add(Op op, std::vector<Value*> inputs) {
    return node(std::move(op), std::move(inputs))->output();
  }

  Value* literal(Constant value) { return add(Literal{std::move(value)}, {}); }
  /// A float keeps `value` unrounded.
  Value* scalar(DType dtype, double value);
  Value* integer(DType dtype, int64_t value);
  /// An I64 scalar.
  Value* size(const Size& value);

  Value* apply(ScalarOp op, std::vector<Value*> operands) {
    return add(Elementwise{op}, std::move(operands));
  }
  Value* reduce(ReduceKind kind, Value* x, Axes axes);

  // Each of these gives its operand back where it would change nothing.
  Value* cast(Value* x, DType to);
  Value* reshape(Value* x, Dims dims);
  Value* transpose(Value* x, Axes perm);
  Value* broadcast(Value* x, Dims dims);
  Value* slice(Value* x, int axis, const Size& start, const Size& extent, int64_t step = 1);
  Value* concat(std::vector<Value*> parts, int axis);

 private:
  Graph* graph_;
  Node* before_;
  Sources sources_;
};

}  // namespace plumb::ir
