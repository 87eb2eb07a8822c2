#include <algorithm>

#include "core/fail.h"
#include "rewrite/affine.h"
#include "rewrite/rule.h"
#include "rewrite/subpixel.h"

namespace plumb::rewrite {
namespace {

/// A copy of x costs about as much as a small product, so it pays only if each element is used this
/// often.
constexpr int64_t kLeastUses = 128;
constexpr size_t kLongestEpilogue = 4;

bool multiplies_by_constant(const Node& node) {
  return node.is<ir::MatMul>() && node.inputs[1]->constant() &&
         is_matrix_type(node.output()->dtype());
}

Value* padded(Builder& b, Value* x, int axis, int64_t extent) {
  ir::Pad pad{ir::Pad::Mode::Fill, Dims(x->rank(), 0), Dims(x->rank(), 0)};
  pad.after[axis] = extent - x->dims()[axis];
  return add_folded(b, pad, {x, b.scalar(x->dtype(), 0)});
}

/// These keep the added channels finite, so that the zero weights which read them give 0.
bool is_activation(const Value* x) {
  using enum ScalarOp;
  return std::ranges::any_of(
      std::initializer_list<ScalarOp>{Relu, Silu, Gelu, GeluTanh, Sigmoid, Tanh},
      [&](ScalarOp op) { return applied(op, x); });
}

/// The layer that gives x and its bias and activation, last first, if it can give more channels.
Nodes widenable_layer(const Value* x, int axis, const Site& site) {
  Nodes nodes;
  while (site.has_one_reader(x) && nodes.size() < kLongestEpilogue) {
    const Node& node = *nodes.emplace_back(x->producer);
    if ((axis == 1 && dense_conv(node)) || (axis == x->rank() - 1 && multiplies_by_constant(node)))
      return nodes;
    const auto shift = shift_step(x);
    if (shift ? !along_axis(shift->amount, axis, x->dims()) : !is_activation(x)) break;
    x = shift ? shift->x : operand(x);
  }
  return {};
}

Value* widened(Builder& b, const Nodes& nodes, int axis, int64_t extent) {
  const Node& layer = *nodes.back();
  Value* w = layer.inputs[1];
  // Nothing is merged, so each node keeps its own sources.
  b.set_sources(layer.sources);
  Value* y = b.add(
      layer.op, {layer.inputs[0], padded(b, w, layer.is<ir::Conv>() ? 0 : w->rank() - 1, extent)});
  for (auto node = nodes.rbegin() + 1; node != nodes.rend(); ++node) {
    b.set_sources((*node)->sources);
    const auto shift = shift_step((*node)->output());
    if (!shift) {
      y = b.add((*node)->op, {y});
      continue;
    }
    Value* bias =
        padded(b, b.literal(*along_axis(shift->amount, axis, shift->x->dims())), 0, extent);
    const Dims dims = joined({extent}, Dims(y->rank() - axis - 1, 1));
    y = b.apply(ScalarOp::Add, {y, add_folded(b, ir::Reshape{dims}, {bias})});
  }
  return y;
}

Match align_operands(Node& root, const Site& site) {
  const bool multiplies = multiplies_by_constant(root);
  if (!multiplies && !dense_conv(root)) return {};
  Value *x = root.inputs[0], *w = root.inputs[1];
  const int x_axis = multiplies ? x->rank() - 1 : 1, w_axis = multiplies ? w->rank() - 2 : 1;
  const int64_t alignment = site.target.matrix_alignment;
  const int64_t length = w->dims()[w_axis].constant(), aligned = round_up(length, alignment);
  if (length == aligned) return {};
  const Nodes layer = widenable_layer(x, x_axis, site);
  const bool copy_pays =
      w->constant()->count() / length >= kLeastUses && (!multiplies || length > alignment);
  // There the copy engine makes the zeros, and no kernel copies.
  const bool is_free = !multiplies && site.target.applies_prologues && site.stores_fp16;
  if (layer.empty() && !copy_pays && !is_free) return {};
  const auto build = [=, &root](Builder& b) {
    Value* wide =
        layer.empty() ? padded(b, x, x_axis, aligned) : widened(b, layer, x_axis, aligned);
    b.set_sources(root.sources);
    return b.add(root.op, {wide, padded(b, w, w_axis, aligned)});
  };
  return replace_root(layer, build, fmt::format("from {} to {}", length, aligned));
}

}  // namespace

extern const Rule kAlignOperands{
    {"align-operands", false,
     "Pads input channels and summed axes with zeros to the target's alignment."},
    Stage::Align,
    align_operands};

}  // namespace plumb::rewrite
