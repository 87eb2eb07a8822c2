#include "interpreter.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/fail.h"

namespace plumb::rewrite::test {
namespace {

struct Array {
  explicit Array(const Tensor& values) : tensor(values.to(DType::F64)) {}
  explicit Array(const Shape& shape) : tensor(DType::F64, shape) {}

  int64_t dim(int axis) const { return tensor.shape()[axis]; }
  bool contains(const Shape& at) const {
    for (size_t axis = 0; axis < at.size(); ++axis)
      if (at[axis] < 0 || at[axis] >= dim(axis)) return false;
    return true;
  }
  /// Axes of extent 1 broadcast.
  double& operator[](const Shape& at) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < at.size(); ++axis)
      offset = offset * dim(axis) + (dim(axis) == 1 ? 0 : at[axis]);
    return static_cast<double*>(tensor.data())[offset];
  }

  Tensor tensor;
};

void for_each_point(const Shape& shape, const std::function<void(const Shape&)>& body) {
  Shape at(shape.size(), 0);
  for (int64_t left = element_count(shape); left > 0; --left) {
    body(at);
    for (size_t axis = at.size(); axis-- > 0;) {
      if (++at[axis] < shape[axis]) break;
      at[axis] = 0;
    }
  }
}

/// The point of the dense side that a tap joins to point `at` of the strided side.
Shape reached(const ir::Window& window, Shape at, const Shape& tap) {
  for (size_t k = 0; k < tap.size(); ++k)
    at[k + 2] =
        at[k + 2] * window.strides[k] + tap[k] * window.dilations[k] - window.pads_before[k];
  return at;
}

/// Calls join(point of the strided side, point of the dense side, weight) for each product.
void for_each_product(const ir::Window& window, int64_t groups, Array& strided, Array& dense,
                      Array w, const std::function<void(double&, double&, double)>& join) {
  for_each_point(strided.tensor.shape(), [&](const Shape& at) {
    for_each_point(window.kernel, [&](const Shape& tap) {
      Shape other = reached(window, at, tap), weight{at[1], 0};
      weight.insert(weight.end(), tap.begin(), tap.end());
      if (other[1] = 0; !dense.contains(other)) return;
      for (; weight[1] < w.dim(1); ++weight[1]) {
        other[1] = at[1] / (w.dim(0) / groups) * w.dim(1) + weight[1];
        join(strided[at], dense[other], w[weight]);
      }
    });
  });
}

void pool(const ir::Pool& op, Array x, Array& y) {
  for_each_point(y.tensor.shape(), [&](const Shape& at) {
    double sum = 0, count = 0, largest = -INFINITY;
    for_each_point(op.window.kernel, [&](const Shape& tap) {
      const Shape from = reached(op.window, at, tap);
      if (!x.contains(from)) return;
      sum += x[from];
      count += 1;
      largest = std::max(largest, x[from]);
    });
    y[at] = op.kind == ir::ReduceKind::Max   ? largest
            : op.kind == ir::ReduceKind::Sum ? sum
                                             : sum / count;
  });
}

/// Sets each row of y, over `axes`, to change(that row of x).
void by_rows(const ir::Axes& axes, Array x, Array& y,
             const std::function<void(std::vector<double>&)>& change) {
  Shape outer = x.tensor.shape(), inner(outer.size(), 1);
  for (const int axis : axes) std::swap(outer[axis], inner[axis]);
  for_each_point(outer, [&](const Shape& first) {
    std::vector<double> row;
    std::vector<double*> places;
    for_each_point(inner, [&](Shape at) {
      for (size_t axis = 0; axis < at.size(); ++axis) at[axis] += first[axis];
      row.push_back(x[at]);
      places.push_back(&y[at]);
    });
    change(row);
    for (size_t k = 0; k < row.size(); ++k) *places[k] = row[k];
  });
}

void normalize(const ir::Norm& op, std::vector<double>& row) {
  const auto count = static_cast<double>(row.size());
  const double mean = op.centred ? std::accumulate(row.begin(), row.end(), 0.0) / count : 0;
  double squares = 0;
  for (const double value : row) squares += (value - mean) * (value - mean);
  for (double& value : row) value = (value - mean) / std::sqrt(squares / count + op.epsilon);
}

void softmax(bool log, std::vector<double>& row) {
  const double largest = std::ranges::max(row);
  double sum = 0;
  for (const double value : row) sum += std::exp(value - largest);
  for (double& value : row)
    value = log ? value - largest - std::log(sum) : std::exp(value - largest) / sum;
}

void attend(const ir::AttentionOptions& options, const std::vector<Tensor>& in, Array& y) {
  Array q(in[0]), k(in[1]), v(in[2]),
      bias(in.size() > 3 ? in[3] : Tensor(DType::F64, {1, 1, 1, 1}));
  for_each_point({q.dim(0), q.dim(1), q.dim(2)}, [&](const Shape& at) {
    const int64_t b = at[0], h = at[1], i = at[2], shared = h / (q.dim(1) / k.dim(1));
    std::vector<double> row(k.dim(2), -INFINITY);
    for (int64_t j = 0; j < k.dim(2) && !(options.causal && j > i + k.dim(2) - q.dim(2)); ++j) {
      double dot = 0;
      for (int64_t d = 0; d < q.dim(3); ++d) dot += q[{b, h, i, d}] * k[{b, shared, j, d}];
      row[j] = options.scale * dot + bias[{b, h, i, j}];
    }
    if (options.zero_masked_rows && std::ranges::max(row) == -INFINITY) return;
    softmax(false, row);
    for (int64_t j = 0; j < k.dim(2); ++j)
      for (int64_t d = 0; d < v.dim(3); ++d) y[{b, h, i, d}] += row[j] * v[{b, shared, j, d}];
  });
}

ir::Op bound(ir::Op op, const Bindings& symbols) {
  const auto bind = [&](std::span<Size> sizes) {
    for (Size& size : sizes) size = size.with_symbols(symbols);
  };
  if (auto* iota = std::get_if<ir::Iota>(&op)) bind({&iota->value, 1});
  if (auto* slice = std::get_if<ir::Slice>(&op)) bind(slice->starts);
  if (auto* pad = std::get_if<ir::Pad>(&op)) bind(pad->before);
  if (auto* remap = std::get_if<ir::Remap>(&op)) {
    bind(remap->coordinates);
    for (Condition& condition : remap->mask) bind({&condition.expression, 1});
  }
  return op;
}

Tensor compute(const ir::Node& node, const std::vector<Tensor>& in, const Bindings& symbols) {
  const Shape shape = evaluate(node.output()->dims(), symbols);
  Array y(shape);
  if (const auto* op = node.as<ir::Conv>()) {
    Array x(in[0]);
    for_each_product(op->window, op->groups, y, x, Array(in[1]),
                     [](double& to, double& from, double w) { to += from * w; });
  } else if (const auto* op = node.as<ir::ConvTranspose>()) {
    Array x(in[0]);
    for_each_product(op->window, op->groups, x, y, Array(in[1]),
                     [](double& from, double& to, double w) { to += from * w; });
  } else if (const auto* op = node.as<ir::Pool>()) {
    pool(*op, Array(in[0]), y);
  } else if (const auto* op = node.as<ir::Norm>()) {
    by_rows(op->axes, Array(in[0]), y, [&](auto& row) { normalize(*op, row); });
  } else if (const auto* op = node.as<ir::Softmax>()) {
    by_rows({op->axis}, Array(in[0]), y, [&](auto& row) { softmax(op->log, row); });
  } else if (const auto* op = node.as<ir::Attention>()) {
    attend(op->options, in, y);
  } else {
    return ir::evaluate(bound(node.op, symbols), in, {node.output()->dtype(), to_dims(shape)});
  }
  return y.tensor;
}

}  // namespace

std::vector<Tensor> interpret(const ir::Graph& graph, const std::vector<Tensor>& inputs,
                              const Bindings& symbols) {
  std::vector<Tensor> values(graph.value_count());
  const auto values_of = [&](const std::vector<ir::Value*>& wanted) {
    std::vector<Tensor> found;
    for (const ir::Value* value : wanted) found.push_back(values[value->id]);
    return found;
  };
  for (size_t k = 0; k < inputs.size(); ++k) values[graph.parameters()[k]->id] = inputs[k];
  for (const ir::Node& node : graph.nodes())
    if (!node.is<ir::Parameter>())
      values[node.output()->id] = compute(node, values_of(node.inputs), symbols);
  return values_of(graph.results());
}

}  // namespace plumb::rewrite::test
