#include <algorithm>
#include <cmath>

#include "rewrite/quantized.h"
#include "rewrite/rewrite.h"
#include "rewrite/rule.h"
#include "rewrite/sensitivity/sensitivity.h"
#include "rewrite/subpixel.h"

namespace plumb::rewrite {
namespace {

using ir::ReduceKind;
using enum ScalarOp;

/// Each overload gives the value that replaces the node's, or null if the node is legal.
Value* decompose(Builder&, const auto&, const Node&) { return nullptr; }

Value* decompose(Builder& b, const ir::Norm& op, const Node& node) {
  Value* x = node.inputs[0];
  Value* spread = nullptr;
  if (op.centred) {
    Value* mean = b.reduce(ReduceKind::Mean, x, op.axes);
    spread = b.reduce(ReduceKind::Variance, x, op.axes);
    x = b.apply(Sub, {x, mean});
  } else {
    spread = b.reduce(ReduceKind::Mean, b.apply(Mul, {x, x}), op.axes);
  }
  Value* guarded = b.apply(Add, {spread, b.scalar(x->dtype(), op.epsilon)});
  return b.apply(Mul, {x, b.apply(Rsqrt, {guarded})});
}

Value* softmax(Builder& b, const ir::Softmax& op, Value* x, Value* largest) {
  Value* shifted = b.apply(Sub, {x, largest});
  Value* powers = b.apply(Exp, {shifted});
  Value* sum = b.reduce(ReduceKind::Sum, powers, {op.axis});
  return op.log ? b.apply(Sub, {shifted, b.apply(Log, {sum})}) : b.apply(Div, {powers, sum});
}

Value* decompose(Builder& b, const ir::Softmax& op, const Node& node) {
  return softmax(b, op, node.inputs[0], b.reduce(ReduceKind::Max, node.inputs[0], {op.axis}));
}

Constant lowest(DType dtype) {
  if (is_float(dtype)) return {dtype, Tensor::scalar<double>(-INFINITY)};
  if (dtype == DType::Bool) return Constant(Tensor::scalar(false));
  return Constant(Tensor::scalar<double>(-INFINITY).to(dtype));  // It saturates.
}

/// x [N, C, spatial...] as [N, C, position..., tap...], with `fill` outside it.
Value* windows_of(Builder& b, Value* x, const ir::Window& window, const Dims& result,
                  const Constant& fill = {}) {
  const int rank = x->rank() - 2;
  const Dims dims =
      joined(joined(part(x->dims(), 0, 2), part(result, 2, rank + 2)), to_dims(window.kernel));
  const Dims at = indices_over(dims);
  Dims coordinates = part(at, 0, 2);
  std::vector<Condition> mask;
  for (int axis = 0; axis < rank; ++axis) {
    const Size place = at[2 + axis] * window.strides[axis] +
                       at[2 + rank + axis] * window.dilations[axis] - window.pads_before[axis];
    if (window.pads_before[axis] > 0) mask.push_back(at_least(place, 0));
    if (window.pads_after[axis] > 0) mask.push_back(less_than(place, x->dims()[2 + axis]));
    coordinates.push_back(place);
  }
  return remap(b, x, dims, coordinates, mask, fill);
}

/// How many taps of each window lie inside x, over the spatial axes of the result.
Value* taps_inside(Builder& b, const Value* x, const ir::Window& window, const Dims& positions) {
  const Dims at = indices_over(positions);
  Size count = 1;
  for (size_t axis = 0; axis < at.size(); ++axis) {
    const Size start = at[axis] * window.strides[axis] - window.pads_before[axis];
    const Size first = max(0, ceil_div(-start, window.dilations[axis]));
    const Size end = ceil_div(x->dims()[2 + axis] - start, window.dilations[axis]);
    count *= max(0, min(window.kernel[axis], end) - first);
  }
  Value* taps = add_folded(b, ir::Iota{positions, count}, {});
  if (const Constant* known = taps->constant())
    return b.literal({x->dtype(), known->read(DType::F64)});
  return b.cast(taps, x->dtype());
}

/// A large window that overlaps its neighbours is pooled along one axis after another, which takes
/// the sum of its sides and not their product.
Value* pool_by_axis(Builder& b, const ir::Pool& op, Value* x) {
  constexpr int64_t kMostTapsAtOnce = 32;
  const ir::Window& all = op.window;
  const size_t rank = all.kernel.size();
  const int64_t taps = element_count(all.kernel);
  if (taps <= kMostTapsAtOnce || taps < 4 * element_count(all.strides) ||
      taps == std::ranges::max(all.kernel))
    return nullptr;
  const DType type = x->dtype();
  if (op.kind != ReduceKind::Max && is_half(type)) x = b.cast(x, DType::F32);
  for (size_t axis = 0; axis < rank; ++axis) {
    const auto along = [&](const Shape& values, int64_t elsewhere) {
      Shape one(rank, elsewhere);
      one[axis] = values[axis];
      return one;
    };
    const ir::Window line{along(all.kernel, 1), along(all.strides, 1), along(all.dilations, 1),
                          along(all.pads_before, 0), along(all.pads_after, 0)};
    x = b.add(ir::Pool{op.kind, line}, {x});
  }
  return b.cast(x, type);
}

Value* decompose(Builder& b, const ir::Pool& op, const Node& node) {
  Value* x = node.inputs[0];
  if (Value* separated = pool_by_axis(b, op, x)) return separated;
  const Dims& result = node.output()->dims();
  Value* windows = windows_of(b, x, op.window, result,
                              op.kind == ReduceKind::Max ? lowest(x->dtype()) : Constant());
  const bool counts = op.kind == ReduceKind::Mean && !made_by<ir::Remap>(windows)->mask.empty();
  Value* y = b.reshape(b.reduce(counts ? ReduceKind::Sum : op.kind, windows,
                                axes_between(x->rank(), windows->rank())),
                       result);
  return counts ? b.apply(Div, {y, taps_inside(b, x, op.window, part(result, 2, x->rank()))}) : y;
}

Value* as_sum_of_products(Builder& b, const ir::Conv& op, const Node& node) {
  Value *x = node.inputs[0], *w = node.inputs[1];
  const Dims& result = node.output()->dims();
  const int rank = x->rank() - 2;
  const Dims kernel = to_dims(op.window.kernel), positions = part(result, 2, rank + 2);
  // Both become [N, group, K, C, position..., tap...].
  x = b.reshape(windows_of(b, x, op.window, result),
                joined({result[0], op.groups, 1, w->dims()[1]}, joined(positions, kernel)));
  w = b.reshape(w, joined({op.groups, floor_div(result[1], op.groups), w->dims()[1]},
                          with_rank(kernel, 2 * kernel.size())));
  Axes summed = axes_between(4 + rank, x->rank());
  summed.push_back(3);
  return b.reshape(b.reduce(ReduceKind::Sum, b.apply(Mul, {x, w}), summed), result);
}

/// A blur or a band-pass filter: a few channels, each by itself, of which there are too few to fill
/// a vector. As a sum of products it runs along the signal, and needs no change of layout.
bool is_plain_filter(const Node& node, const Target& target) {
  constexpr int64_t kMostTaps = 384;
  const auto* conv = node.as<ir::Conv>();
  return conv && !conv->of_codes && conv->groups < target.least_depthwise_channels &&
         node.output()->dtype() == DType::F32 && node.inputs[1]->constant() &&
         node.inputs[0]->dims()[1] == conv->groups && node.output()->dims()[1] == conv->groups &&
         element_count(conv->window.kernel) <= kMostTaps;
}

Value* decompose(Builder& b, const ir::Conv& op, const Node& node) {
  const size_t rank = op.window.kernel.size();
  if ((!op.of_codes && !is_matrix_type(node.output()->dtype())) || rank == 0 || rank > 3)
    return as_sum_of_products(b, op, node);
  if (rank > 1) return nullptr;
  const ir::Window& line = op.window;
  const ir::Window window{{1, line.kernel[0]},
                          {1, line.strides[0]},
                          {1, line.dilations[0]},
                          {0, line.pads_before[0]},
                          {0, line.pads_after[0]}};
  Values lifted;
  for (Value* input : node.inputs) {
    const Dims& dims = input->dims();
    lifted.push_back(add_folded(b, ir::Reshape{{dims[0], dims[1], 1, dims[2]}}, {input}));
  }
  return b.reshape(b.add(ir::Conv{window, op.groups, op.operands, op.of_codes}, lifted),
                   node.output()->dims());
}

Value* with_unit_axis(Builder& b, Value* x, int axis) {
  Dims dims = x->dims();
  dims.insert(dims.begin() + axis, 1);
  return b.reshape(x, dims);
}

Value* decompose(Builder& b, const ir::MatMul& op, const Node& node) {
  if (op.of_codes || is_matrix_type(node.output()->dtype())) return nullptr;
  Value* left = with_unit_axis(b, node.inputs[0], node.inputs[0]->rank());
  Value* right = with_unit_axis(b, node.inputs[1], node.inputs[1]->rank() - 2);
  Value* products = b.apply(Mul, {left, right});
  return b.reshape(b.reduce(ReduceKind::Sum, products, {products->rank() - 2}),
                   node.output()->dims());
}

Value* hide_later_keys(Builder& b, Value* scores) {
  const Dims dims = part(scores->dims(), 2, 4), at = indices_over(dims);
  Value* lead = b.add(ir::Iota{dims, at[1] - at[0] - (dims[1] - dims[0])}, {});
  Value* visible = b.apply(LessEqual, {lead, b.integer(DType::I64, 0)});
  return b.apply(Select, {visible, scores, b.scalar(scores->dtype(), -INFINITY)});
}

Value* decompose(Builder& b, const ir::Attention& op, const Node& node) {
  const Value* result = node.output();
  const Dims &q = node.inputs[0]->dims(), &k = node.inputs[1]->dims();
  if (fits_attention_kernel(result->dtype(), q[3], result->dims()[3])) return nullptr;
  // Unscaled scores of half operands can overflow a half.
  const DType wide = result->dtype() == DType::F64 ? DType::F64 : DType::F32;
  const auto input = [&](int position) { return b.cast(node.inputs[position], wide); };
  // The queries of heads that share keys become the rows of one matrix.
  const Size rows = q[1] == k[1] ? q[2] : floor_div(q[1], k[1]) * q[2];
  const auto by_key_head = [&](Value* x) { return b.reshape(x, {q[0], k[1], rows, x->dims()[3]}); };

  Value* scores = b.add(ir::MatMul{}, {by_key_head(input(0)), swap_last_axes(b, input(1))});
  scores =
      b.apply(Mul, {b.reshape(scores, {q[0], q[1], q[2], k[2]}), b.scalar(wide, op.options.scale)});
  if (node.inputs.size() == 4) scores = b.apply(Add, {scores, input(3)});
  if (op.options.causal) scores = hide_later_keys(b, scores);
  Value* largest = b.reduce(ReduceKind::Max, scores, {3});
  Value* weights = softmax(b, {3}, scores, largest);
  if (op.options.zero_masked_rows) {
    Value* masked = b.apply(Equal, {largest, b.scalar(wide, -INFINITY)});
    weights = b.apply(Select, {masked, b.scalar(wide, 0), weights});
  }
  Value* mixed = b.add(ir::MatMul{}, {by_key_head(weights), input(2)});
  return b.cast(b.reshape(mixed, result->dims()), result->dtype());
}

}  // namespace

bool fits_attention_kernel(DType dtype, const Size& key_size, const Size& value_size) {
  const auto fits = [](const Size& size) {
    return size.is_constant() && size.constant() >= 1 && size.constant() <= kMaxHeadSize;
  };
  return is_matrix_type(dtype) && fits(key_size) && fits(value_size);
}

void legalize(ir::Graph& graph, const Target& target) {
  lower_quantization(graph, target);
  for (auto node = graph.nodes().begin(); node != graph.nodes().end();) {
    for (const auto& region : node->regions) legalize(*region, target);
    const int first_new = graph.node_count();
    Builder b(graph, &*node, node->sources);
    Value* replacement =
        is_plain_filter(*node, target)
            ? as_sum_of_products(b, *node->as<ir::Conv>(), *node)
            : std::visit([&](const auto& op) { return decompose(b, op, *node); }, node->op);
    if (!replacement) {
      ++node;
      continue;
    }
    replace_checked(graph, node->output(), replacement, "legalization");
    // The pieces may need decomposing in their turn.
    Node* replaced = &*node;
    while (node != graph.nodes().begin() && std::prev(node)->id >= first_new)
      raise_sensitivity(*--node, sensitivity_of(*replaced));
    graph.erase(replaced);
  }
  remove_dead_nodes(graph);
}

}  // namespace plumb::rewrite
