#include <algorithm>
#include <cmath>

#include "core/file.h"
#include "core/half.h"
#include "rewrite/affine.h"
#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

/// A larger weight that another node reads too is not worth a second copy.
constexpr int64_t kLargestCopiedWeight = int64_t{1} << 22;
/// Below this, the smaller weights of a channel are subnormal in fp16, and so lose bits.
constexpr double kFaintestChannel = 0x1p-11;

/// Weights as [groups, outer, channel of the group, inner].
Dims by_channel(const Node& layer) {
  const Dims& w = layer.inputs[1]->dims();
  const int rank = layer.inputs[1]->rank();
  if (layer.is<ir::MatMul>()) return {1, product(part(w, 0, -1)), w.back(), 1};
  if (layer.is<ir::Conv>()) return {1, 1, w[0], product(part(w, 1, rank))};
  const int64_t groups = layer.as<ir::ConvTranspose>()->groups;
  return {groups, floor_div(w[0], groups), w[1], product(part(w, 2, rank))};
}

/// The largest magnitude in each channel of weights laid out by_channel.
std::vector<double> channel_peaks(const Constant& weights) {
  const Shape& shape = weights.shape();
  const Tensor values = weights.read(DType::F32);
  const float* next = values.values<float>().data();
  std::vector<double> peaks(shape[0] * shape[2]);
  for (int64_t row = 0; row < shape[0] * shape[1]; ++row)
    for (double& peak : std::span(peaks).subspan(row / shape[1] * shape[2], shape[2]))
      for (int64_t k = 0; k < shape[3]; ++k) peak = std::max<double>(peak, std::abs(*next++));
  evict(values.owner(), values.data(), values.byte_count());
  return peaks;
}

/// The precision is chosen later, so any weight may end up in fp16. Trained networks have some dead
/// channels, whose faintness is harmless; that is why it is the median channel that is judged.
bool keeps_range(const Constant& weights, const Constant& factors) {
  std::vector<double> before = channel_peaks(weights), after = before;
  const Tensor scale = factors.read(DType::F64);
  for (size_t k = 0; k < after.size(); ++k) after[k] *= std::abs(scale.values<double>()[k]);
  std::ranges::sort(before);
  std::ranges::sort(after);
  const size_t median = (after.size() - 1) / 2;
  return after.back() <= std::max(before.back(), float_format(DType::F16).largest) &&
         after[median] >= std::min(before[median], kFaintestChannel);
}

bool has_weights(const Node& node) {
  if (!node.is<ir::Conv>() && !node.is<ir::ConvTranspose>() && !node.is<ir::MatMul>()) return false;
  const Value* w = node.inputs[1];
  return w->constant() && w->constant()->count() > 0 &&
         (w->users.size() == 1 || w->constant()->count() <= kLargestCopiedWeight);
}

Match fold_scale(Node& root, const Site& site) {
  const auto scale = scale_step(root.output());
  if (!scale || !site.has_one_reader(scale->x)) return {};
  const auto shift = shift_step(scale->x);
  const Value* y = shift ? shift->x : scale->x;
  Node* layer = y->producer;
  if (!has_weights(*layer) || !site.has_one_reader(y) || !is_moderate(scale->amount)) return {};
  const auto factors =
      along_axis(scale->amount, layer->is<ir::MatMul>() ? y->rank() - 1 : 1, y->dims());
  if (!factors || (shift && !is_moderate(shift->amount))) return {};

  const Value* w = layer->inputs[1];
  const Dims dims = by_channel(*layer);
  const Constant weights = fold(ir::Reshape{dims}, {*w->constant()});
  if (!keeps_range(weights, *factors)) return {};
  Nodes matched{layer};
  if (shift) matched.push_back(shift->node);
  return replace_root(matched, [=](Builder& b) {
    const Constant scaled =
        combine(ScalarOp::Mul, weights, fold(ir::Reshape{{dims[0], 1, dims[2], 1}}, {*factors}));
    Value* result =
        b.add(layer->op, {layer->inputs[0], b.literal(fold(ir::Reshape{w->dims()}, {scaled}))});
    if (!shift) return result;
    return b.apply(ScalarOp::Add,
                   {result, b.literal(combine(ScalarOp::Mul, shift->amount, scale->amount))});
  });
}

}  // namespace

extern const Rule kFoldScale{{"fold-scale", false,
                              "Folds a factor per channel, such as a batch norm's, into the "
                              "weights and the bias before it."},
                             Stage::Fold,
                             fold_scale};

}  // namespace plumb::rewrite
