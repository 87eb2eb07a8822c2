#include "rewrite/rule.h"
#include "rewrite/subpixel.h"

namespace plumb::rewrite {
namespace {

/// With more channels than an image has, a convolution reads its input well as it lies.
constexpr int64_t kMostChannels = 7;

Value* build_embedding(Builder& b, const Node& conv, const Shape& patch) {
  Value *x = conv.inputs[0], *w = conv.inputs[1];
  const int rank = x->rank() - 2;
  const Dims& result = conv.output()->dims();
  const Dims positions = joined({result[0]}, part(result, 2, rank + 2));
  const Dims taps = part(w->dims(), 1, rank + 2);
  const Dims dims = joined(positions, taps), at = indices_over(dims);
  Dims coordinates{at[0], at[rank + 1]};
  for (int axis = 0; axis < rank; ++axis)
    coordinates.push_back(at[1 + axis] * patch[axis] + at[rank + 2 + axis]);

  Value* rows = b.reshape(remap(b, x, dims, coordinates), joined(positions, {product(taps)}));
  Value* columns = swap_last_axes(b, add_folded(b, ir::Reshape{{result[1], product(taps)}}, {w}));
  Axes channels_first = axes_between(0, rank + 1);
  channels_first.insert(channels_first.begin() + 1, rank + 1);
  return b.transpose(b.add(ir::MatMul{}, {rows, columns}), channels_first);
}

Match patch_embedding(Node& root, const Site&) {
  const ir::Conv* conv = dense_conv(root);
  if (!conv || root.inputs[1]->dims()[1].constant() > kMostChannels) return {};
  ir::Window patches = plain_window(conv->window.kernel);
  patches.strides = patches.kernel;
  if (conv->window != patches || all_are(1, patches.kernel)) return {};
  return replace_root({},
                      [=, &root](Builder& b) { return build_embedding(b, root, patches.kernel); });
}

}  // namespace

extern const Rule kPatchEmbedding{
    {"patch-embedding", false,
     "Computes a convolution of an image whose stride is its kernel as a matrix product."},
    Stage::Restructure,
    patch_embedding};

}  // namespace plumb::rewrite
