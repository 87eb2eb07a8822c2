#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "rewrite/match.h"
#include "rewrite/rewrite.h"

namespace plumb::rewrite::test {

using enum ScalarOp;
using ir::ReduceKind;

/// Builds a graph in which each operator is a source node of its own: n0, n1, ...
///
/// Graphs are shown as expressions. Inputs are x0, x1, ..., a constant is its value if it has one
/// and otherwise `c`, and several results are separated by "; ".
class Scene : public testing::Test {
 protected:
  Value* input(Dims dims, DType dtype = DType::F32);
  /// Random values.
  Value* weights(const Shape& shape, DType dtype = DType::F32, double spread = 1);
  Value* constant(const Tensor& values);
  /// Rounded to the type, as an exporter writes it.
  Value* number(double value, DType dtype = DType::F32);
  Value* range(const Dims& dims, int axis, const Size& first = 0);

  Value* add(ir::Op op, Values inputs);
  Value* op(ScalarOp op, Values inputs) { return add(ir::Elementwise{op}, std::move(inputs)); }
  Value* op(ScalarOp op, Value* x, double y) { return this->op(op, {x, number(y, x->dtype())}); }
  Value* cast(Value* x, DType to) { return add(ir::Cast{to}, {x}); }
  Value* reshape(Value* x, Dims dims) { return add(ir::Reshape{std::move(dims)}, {x}); }
  Value* transpose(Value* x, Axes perm) { return add(ir::Transpose{std::move(perm)}, {x}); }
  Value* broadcast(Value* x, Dims dims) { return add(ir::Broadcast{std::move(dims)}, {x}); }
  Value* reduce(ReduceKind kind, Value* x, Axes axes) {
    return add(ir::Reduce{kind, std::move(axes)}, {x});
  }
  Value* matmul(Value* a, Value* b) { return add(ir::MatMul{}, {a, b}); }
  /// The same stride and padding along every axis.
  Value* conv(Value* x, Value* w, int64_t stride = 1, int64_t pad = 0);

  /// Each makes these the results, transforms the graph, and checks that it is valid and computes
  /// what it did, at two sets of sizes. The next graph starts afresh.
  std::string optimized(const Values& results);
  std::string legalized(const Values& results);
  static std::string shown(const Values& results);

  /// The first node of the last transformed graph with this operator.
  template <class T>
  const Node& found() const {
    for (const Node& node : last->nodes())
      if (node.is<T>()) return node;
    throw std::logic_error("no such node in\n" + ir::print(*last));
  }
  template <class T>
  const T& attributes() const {
    return *found<T>().template as<T>();
  }
  bool fired(std::string_view rule) const;

  const Size n = Size::symbol(0, "n", {1, 64});
  const Size s = Size::symbol(1, "s", {1, 64});
  const Size past = Size::symbol(2, "past", {0, 64});
  std::vector<Bindings> sizes = {{2, 5, 3}, {1, 4, 0}};
  Target target = Target::cpu();
  BuildOptions options;
  double tolerance = 1e-12;

  std::unique_ptr<ir::Graph> graph = std::make_unique<ir::Graph>();
  std::unique_ptr<ir::Graph> last;
  std::vector<RewriteInfo> log;

 private:
  Tensor random(const Shape& shape, DType dtype, double spread);
  std::string transformed(const Values& results, const std::function<void()>& transform);

  std::vector<std::string> labels_;
  std::mt19937 generator_{1};
};

}  // namespace plumb::rewrite::test
