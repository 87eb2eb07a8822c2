#include "scene.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "core/text.h"
#include "interpreter.h"

namespace plumb::rewrite::test {
namespace {

std::string expression(const Value* value) {
  const Node& node = *value->producer;
  if (node.is<ir::Parameter>())
    return value->names.empty()
               ? "x"
               : *std::ranges::find_if(value->names, [](auto& name) { return name[0] == 'x'; });
  if (value->constant()) return splat(value) ? fmt::format("{:.4g}", *splat(value)) : "c";
  std::vector<std::string> operands;
  for (const Value* input : node.inputs) operands.push_back(expression(input));
  return name_of(node.op) + (operands.empty() ? "" : "(" + join(operands, ", ") + ")");
}

void expect_close(const Tensor& got, const Tensor& wanted, double tolerance) {
  ASSERT_EQ(got.shape(), wanted.shape());
  const Tensor a = got.to(DType::F64), b = wanted.to(DType::F64);
  for (int64_t i = 0; i < a.count(); ++i) {
    const double x = a.values<double>()[i], y = b.values<double>()[i];
    if (x == y || (std::isnan(x) && std::isnan(y))) continue;
    ASSERT_NEAR(x, y, tolerance * std::max(1.0, std::abs(y))) << "at element " << i;
  }
}

}  // namespace

Tensor Scene::random(const Shape& shape, DType dtype, double spread) {
  Tensor values(DType::F64, shape);
  std::normal_distribution<double> normal(0, is_integer(dtype) ? 200 : spread);
  for (double& value : values.values<double>())
    value = dtype == DType::Bool ? normal(generator_) > -0.2 : normal(generator_);
  return values.to(dtype);
}

Value* Scene::input(Dims dims, DType dtype) {
  Value* x = graph->add_parameter({dtype, std::move(dims)});
  x->names = {fmt::format("x{}", graph->parameters().size() - 1)};
  return x;
}

Value* Scene::weights(const Shape& shape, DType dtype, double spread) {
  return constant(random(shape, dtype, spread));
}
Value* Scene::constant(const Tensor& values) { return Builder(*graph).literal(Constant(values)); }
Value* Scene::number(double value, DType dtype) {
  return constant(Tensor::scalar(value).to(dtype));
}

Value* Scene::range(const Dims& dims, int axis, const Size& first) {
  return add(ir::Iota{dims, indices_over(dims)[axis] + first}, {});
}

Value* Scene::add(ir::Op op, Values inputs) {
  const auto id = static_cast<int32_t>(labels_.size());
  Value* value = Builder(*graph, nullptr, {id}).add(std::move(op), std::move(inputs));
  value->names = {labels_.emplace_back(fmt::format("n{}", id))};
  return value;
}

Value* Scene::conv(Value* x, Value* w, int64_t stride, int64_t pad) {
  const Shape kernel = *static_shape(part(w->dims(), 2, w->rank()));
  const auto all = [&](int64_t value) { return Shape(kernel.size(), value); };
  return add(ir::Conv{{kernel, all(stride), all(1), all(pad), all(pad)}}, {x, w});
}

std::string Scene::shown(const Values& results) {
  std::vector<std::string> parts;
  for (const Value* result : results) parts.push_back(expression(result));
  return join(parts, "; ");
}

std::string Scene::transformed(const Values& results, const std::function<void()>& transform) {
  for (Value* result : results) graph->add_result(result);
  std::vector<std::vector<Tensor>> inputs, wanted;
  for (const Bindings& symbols : sizes) {
    inputs.emplace_back();
    for (const Value* x : graph->parameters())
      inputs.back().push_back(random(evaluate(x->dims(), symbols), x->dtype(), 1));
    wanted.push_back(interpret(*graph, inputs.back(), symbols));
  }
  const std::string before = ir::print(*graph);
  transform();
  ir::verify(*graph);
  SCOPED_TRACE("before:\n" + before + "after:\n" + ir::print(*graph));
  for (size_t run = 0; run < sizes.size(); ++run) {
    const std::vector<Tensor> got = interpret(*graph, inputs[run], sizes[run]);
    for (size_t k = 0; k < got.size(); ++k) expect_close(got[k], wanted[run][k], tolerance);
  }
  last = std::exchange(graph, std::make_unique<ir::Graph>());
  labels_.clear();
  return shown(last->results());
}

std::string Scene::optimized(const Values& results) {
  return transformed(results, [&] {
    Journal journal(options, labels_);
    optimize(*graph, target, journal);
    log = journal.entries();
  });
}

std::string Scene::legalized(const Values& results) {
  return transformed(results, [&] { legalize(*graph, target); });
}

bool Scene::fired(std::string_view rule) const {
  return std::ranges::count(log, rule, &RewriteInfo::rule) > 0;
}

}  // namespace plumb::rewrite::test
