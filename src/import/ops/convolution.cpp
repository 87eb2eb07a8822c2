#include "import/operators.h"
#include "import/ops/window.h"

namespace plumb::import {
namespace {

Operands conv(const Call& c) {
  return {add_bias(convolve(c, c.input(0), c.input(1)), c.optional(2))};
}

/// How much auto_pad or output_shape cuts from the full result along an axis, if either is given.
std::optional<int64_t> total_cut(const Call& c, const Sliding& sliding, int axis, int64_t extra,
                                 bool same) {
  const int64_t stride = sliding.strides[axis];
  if (!c.has("output_shape"))
    return same ? std::optional(sliding.reach(axis) + extra - stride) : std::nullopt;
  const Shape wanted = c.integers("output_shape");
  if (wanted.size() != sliding.kernel.size() && wanted.size() != sliding.kernel.size() + 2)
    fail<ModelError>("output_shape has {} entries for {} axes", wanted.size(), sliding.rank());
  const Size full = (c.input(0).dim(axis + 2) - 1) * stride + sliding.reach(axis) + extra;
  return c.emitter().fixed(full - wanted[wanted.size() - sliding.rank() + axis],
                           "the padding that output_shape implies");
}

Operands conv_transpose(const Call& c) {
  const Expr w = c.input(1);
  Sliding sliding = read_window(c, kernel_of(c, w));
  const Expr x =
      conform_axis(with_rank(c.input(0), w.rank(), "the input"), 1, w.dim(0), "the input");
  if (c.positive("group", 1) > 1) c.emitter().fixed(w.dim(0), "the number of grouped channels");
  const std::string mode = c.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (mode == "VALID") sliding = sliding.without_padding();
  const Shape extra = c.integers("output_padding", Shape(sliding.rank(), 0));
  if (extra.size() != sliding.kernel.size())
    fail<ModelError>("output_padding has {} entries for {} axes", extra.size(), sliding.rank());
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    if (const auto total = total_cut(c, sliding, axis, extra[axis], mode.starts_with("SAME"))) {
      sliding.before[axis] = std::max<int64_t>(mode == "SAME_UPPER" ? *total : *total + 1, 0) / 2;
      sliding.after[axis] = *total - sliding.before[axis];
    }
    sliding.after[axis] += -extra[axis];
    c.emitter().require(at_least(x.dim(axis + 2), 1), "the input must not be empty");
  }
  const Expr y =
      c.emitter().add(ir::ConvTranspose{sliding.window(), c.positive("group", 1)}, {x, w});
  for (const Size& dim : y.dims())
    c.emitter().require(at_least(dim, 0), "the pads must leave an output");
  return {add_bias(y, c.optional(2))};
}

Operands causal_conv(const Call& c) {
  const Expr w = conform_axis(with_rank(c.input(1), 3, "the weight"), 1, 1, "the weight");
  const Expr x = conform_axis(with_rank(c.input(0), 3, "the input"), 1, w.dim(0), "the input");
  const int64_t kept = kernel_of(c, w)[0] - 1;
  const Expr past = c.optional(3);
  const Expr padded = past ? concat({conform(past, {x.dim(0), x.dim(1), kept}, "past_state"), x}, 2)
                           : pad_axis(x, 2, kept, 0, 0);
  const ir::Conv op{{{kept + 1}, {1}, {1}, {0}, {0}},
                    c.emitter().fixed(w.dim(0), "the channel count")};
  Expr y = add_bias(c.emitter().add(op, {padded, w}), c.optional(2));
  if (c.choice("activation", {"none", "silu", "swish"}) != "none")
    y = pointwise(ScalarOp::Silu, {y});
  return {y, slice(padded, 2, x.dim(2), kept)};
}

// Each pixel sums the taps of the blocks that cover it.
Operands col_to_image(const Call& c) {
  Emitter& emitter = c.emitter();
  const Sliding sliding = read_window(c, emitter.integers(c.input(2), "block_shape"));
  const int rank = sliding.rank();
  Dims image = emitter.sizes(conform(c.input(1), {rank}, "image_shape"), "image_shape");
  Dims blocks;
  for (int axis = 0; axis < rank; ++axis) {
    image[axis] = emitter.extent(image[axis], "the image's size");
    blocks.push_back(emitter.extent(sliding.positions(axis, image[axis]), "the number of blocks"));
  }
  const Dims kernel = to_dims(sliding.kernel);
  const Expr given = with_rank(c.input(0), 3, "the input");
  const Dims lead{given.dim(0), floor_div(given.dim(1), product(kernel))};
  const Expr x = conform(given, {lead[0], lead[1] * product(kernel), product(blocks)}, "the input");

  ir::Remap op{concat(concat(lead, image), kernel)};
  const Dims at = indices_over(op.dims);
  Size row = at[1];
  Size column;
  for (int axis = 0; axis < rank; ++axis) {
    const Size& tap = at[2 + rank + axis];
    const Size offset = at[2 + axis] + sliding.before[axis] - tap * sliding.dilations[axis];
    const Size block = floor_div(offset, sliding.strides[axis]);
    op.mask.insert(op.mask.end(), {at_least(offset, 0), less_than(block, blocks[axis]),
                                   equal_to(mod(offset, sliding.strides[axis]), 0)});
    row = row * kernel[axis] + tap;
    column = column * blocks[axis] + block;
  }
  op.coordinates = {at[0], row, column};
  const Expr taps = emitter.add(std::move(op), {x, number(x, 0)});
  return {reduce(ReduceKind::Sum, taps, axis_range(2 + rank, 2 + 2 * rank), false)};
}

}  // namespace

Operators convolution_operators() {
  return {
      {"CausalConvWithState", 27, causal_conv},
      {"Col2Im", 18, col_to_image},
      {"Conv", 1, conv},
      {"ConvTranspose", 1, conv_transpose},
  };
}

}  // namespace plumb::import
