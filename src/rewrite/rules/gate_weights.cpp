#include <algorithm>
#include <cmath>

#include "rewrite/coordinates.h"
#include "rewrite/ranges.h"
#include "rewrite/rule.h"
#include "rewrite/subpixel.h"

namespace plumb::rewrite {
namespace {

using enum ScalarOp;

/// The copies of the weights, one per sample, must be this much smaller than the image.
constexpr int64_t kPixelsPerFilter = 4;

bool at_least_zero(const Value* x) { return applied(Relu, x) || applied(Sigmoid, x); }

/// A sigmoid or a hard one. Weights scaled by anything larger could leave a half's range.
bool is_gate(const Value* g) {
  if (made_by<ir::Reshape>(g)) g = operand(g);
  if (applied(Sigmoid, g)) return true;
  const bool floored = at_least_zero(g);
  if (floored) g = operand(g);
  if (!applied(Min, g)) return false;
  for (const auto [x, limit] : either_order(*g->producer))
    if (splat(limit) == 1 && (floored || at_least_zero(x))) return true;
  return false;
}

/// A power of two that lifts the weights towards the top of fp16's range, so that a nearly closed
/// gate does not make them subnormal.
double lift_for(const Value* weights) {
  constexpr double kTop = 1 << 14, kLargestLift = 1 << 12;
  return std::exp2(
      std::floor(std::log2(std::clamp(kTop / magnitude_bound(weights), 1.0, kLargestLift))));
}

Value* build_weights(Builder& b, const Node& conv, Value* x, Value* gate) {
  const int rank = x->rank();
  const Size batch = x->dims()[0], channels = x->dims()[1], filters = conv.output()->dims()[1];
  const Dims spatial = part(x->dims(), 2, rank);
  Axes channels_last = axes_between(1, rank);
  channels_last.front() = 0;
  channels_last.push_back(1);
  Value* pixels = b.reshape(b.transpose(x, channels_last), {batch, product(spatial), channels});
  const double lift = lift_for(conv.inputs[1]);
  Value* lifted = add_folded(b, ir::Elementwise{Mul}, {conv.inputs[1], b.scalar(x->dtype(), lift)});
  Value* w = b.apply(Mul, {add_folded(b, ir::Reshape{{filters, channels}}, {lifted}),
                           b.reshape(gate, {batch, 1, channels})});
  Value* y = b.apply(
      Mul, {b.add(ir::MatMul{}, {pixels, swap_last_axes(b, w)}), b.scalar(x->dtype(), 1 / lift)});
  return b.transpose(b.reshape(y, joined(joined({batch}, spatial), {filters})),
                     inverse(channels_last));
}

Match gate_weights(Node& root, const Site& site) {
  const ir::Conv* conv = dense_conv(root);
  const int64_t alignment = site.target.matrix_alignment;
  if (!conv || alignment == 1 || conv->window != plain_window(Shape(conv->window.kernel.size(), 1)))
    return {};
  Node* gating = applied(Mul, root.inputs[0]);
  if (!gating || !site.has_one_reader(gating->output())) return {};
  const Dims &dims = gating->output()->dims(), &w = root.inputs[1]->dims();
  const Size pixels = product(std::span(dims).subspan(2));
  if (w[1].constant() % alignment != 0 || !provably(at_least(pixels, w[0] * kPixelsPerFilter)))
    return {};
  for (const auto [x, gate] : either_order(*gating))
    if (x->dims() == dims && gate->dims() == joined(part(dims, 0, 2), Dims(dims.size() - 2, 1)) &&
        is_gate(gate))
      return replace_root({gating}, [&root, x = x, gate = gate](Builder& b) {
        return build_weights(b, root, x, gate);
      });
  return {};
}

}  // namespace

extern const Rule kGateWeights{
    {"gate-weights", false,
     "Applies a squeeze-and-excite gate to the weights of the next 1x1 convolution."},
    Stage::Restructure,
    gate_weights};

}  // namespace plumb::rewrite
