#include "rewrite/affine.h"
#include "rewrite/rule.h"
#include "rewrite/sensitivity/sensitivity.h"
#include "rewrite/subpixel.h"

namespace plumb::rewrite {
namespace {

/// Pooling more channels than this to each filter costs more than the smaller convolution saves.
constexpr int64_t kMostChannelsPerFilter = 4;

const Node* pointwise_conv(const Value* y, const Site& site) {
  const Node& node = *y->producer;
  const ir::Conv* conv = dense_conv(node);
  if (!conv || !site.has_one_reader(y) ||
      conv->window != plain_window(Shape(conv->window.kernel.size(), 1)))
    return nullptr;
  const Shape& w = node.inputs[1]->constant()->shape();
  return w[1] <= kMostChannelsPerFilter * w[0] && !may_have_nans_hidden(node) ? &node : nullptr;
}

Match pool_first(Node& root, const Site& site) {
  const auto* pool = root.as<ir::Pool>();
  if (!pool || pool->kind != ir::ReduceKind::Mean || all_are(1, pool->window.strides)) return {};
  const Value* y = root.inputs[0];
  const auto shift = shift_step(y);
  if (shift && (!site.has_one_reader(y) || !along_axis(shift->amount, 1, y->dims()))) return {};
  const Node* conv = pointwise_conv(shift ? shift->x : y, site);
  if (!conv) return {};
  Nodes matched{y->producer};
  if (shift) matched.push_back(shift->x->producer);
  return replace_root(matched, [=, &root](Builder& b) {
    Value* small = b.add(conv->op, {b.add(root.op, {conv->inputs[0]}), conv->inputs[1]});
    return shift ? b.apply(ScalarOp::Add, {small, b.literal(shift->amount)}) : small;
  });
}

}  // namespace

extern const Rule kPoolFirst{
    {"pool-first", false, "Takes an average pool ahead of the 1x1 convolution that it follows."},
    Stage::Restructure,
    pool_first};

}  // namespace plumb::rewrite
