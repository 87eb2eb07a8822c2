#include <algorithm>

#include "core/fail.h"
#include "rewrite/rule.h"
#include "rewrite/sensitivity/sensitivity.h"
#include "rewrite/subpixel.h"

namespace plumb::rewrite {
namespace {

/// A tile of a matrix kernel takes as long for fewer output channels than this as for this many.
constexpr int64_t kTileChannels = 64;
constexpr int64_t kWidestBlock = 8;
/// The pixel shuffle has to be paid for.
constexpr double kLeastGain = 2;

ir::Window blocked(ir::Window window, const Shape& block) {
  window.strides = block;
  for (size_t axis = 0; axis < block.size(); ++axis) window.kernel[axis] += block[axis] - 1;
  return window;
}

/// Multiplications per output pixel, with the padding that the other rules and the tiles will add.
double cost(const Node& conv, const Shape& block, int64_t alignment) {
  const ir::Window window = blocked(conv.as<ir::Conv>()->window, block);
  const Shape& w = conv.inputs[1]->constant()->shape();
  const int64_t pixels = element_count(block);
  int64_t summed = element_count(window.kernel) * round_up(w[1], alignment);
  if (w[1] < alignment)
    summed = std::min(summed, element_count(kernel_in_strides(window)) * pixels *
                                  channels_per_phase(w[1], block, alignment));
  return static_cast<double>(summed * round_up(w[0] * pixels, kTileChannels)) /
         static_cast<double>(pixels);
}

/// Blocks span the last two axes at most, and are no taller than wide, since rows are contiguous.
std::optional<Shape> best_block(const Node& conv, int64_t alignment) {
  const Dims& result = conv.output()->dims();
  const auto fits = [](int64_t extent, const Size& dim) {
    return extent == 1 || dim.bounds().hi >= 4 * extent;
  };
  Shape block(result.size() - 2, 1);
  double least = cost(conv, block, alignment) / kLeastGain;
  std::optional<Shape> best;
  for (int64_t width = 2; width <= kWidestBlock && fits(width, result.back()); width *= 2) {
    for (int64_t height = 1; height <= width && fits(height, result.end()[-2]); height *= 2) {
      if (block.size() == 1 && height > 1) break;
      block.back() = width;
      if (block.size() > 1) block.end()[-2] = height;
      const double candidate = cost(conv, block, alignment);
      if (candidate >= least || result[1].constant() * width * height % alignment != 0) continue;
      least = candidate;
      best = block;
    }
  }
  return best;
}

Value* build_outputs(Builder& b, const Node& conv, const Shape& block) {
  const int rank = static_cast<int>(block.size());
  const Dims& result = conv.output()->dims();
  ir::Window window = blocked(conv.as<ir::Conv>()->window, block);
  const Dims channels = joined(to_dims(block), {result[1]});
  const Dims taps = joined({conv.inputs[1]->dims()[1]}, to_dims(window.kernel));
  const Dims at = indices_over(joined(channels, taps));
  Dims coordinates{at[rank], at[rank + 1]};
  for (int axis = 0; axis < rank; ++axis) {
    coordinates.push_back(at[rank + 2 + axis] - at[axis]);
    // Enough for the last block to be whole.
    window.pads_after[axis] += mod(-result[2 + axis], block[axis]).bounds().hi;
  }
  Value* w = folded(b, remap_or_zero(b, conv.inputs[1], joined(channels, taps), coordinates));
  w = add_folded(b, ir::Reshape{joined({product(channels)}, taps)}, {w});
  return shuffle_pixels(b, b.add(ir::Conv{window}, {conv.inputs[0], w}), 1, block, Shape(rank, 0),
                        result);
}

Match block_outputs(Node& root, const Site& site) {
  const ir::Conv* conv = dense_conv(root);
  const int64_t alignment = site.target.matrix_alignment;
  if (!conv || !all_are(1, conv->window.strides) || !all_are(1, conv->window.dilations)) return {};
  const Shape& w = root.inputs[1]->constant()->shape();
  if (std::min(w[0], w[1]) >= alignment || all_are(1, conv->window.kernel)) return {};
  const auto block = best_block(root, alignment);
  if (!block || may_have_nans_hidden(root)) return {};
  return replace_root(
      {}, [=, &root](Builder& b) { return build_outputs(b, root, *block); },
      fmt::format("{} pixels at a time", plumb::to_string(*block)));
}

}  // namespace

extern const Rule kBlockOutputs{
    {"block-outputs", false,
     "Makes a convolution with very few channels compute a block of pixels as extra channels."},
    Stage::Restructure,
    block_outputs};

}  // namespace plumb::rewrite
