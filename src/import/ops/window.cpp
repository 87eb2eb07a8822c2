#include "import/ops/window.h"

#include <algorithm>

namespace plumb::import {
namespace {

void check_list(std::string_view name, const Shape& values, size_t count, int64_t least) {
  // So that a product of two of them cannot overflow.
  constexpr int64_t kLargest = int64_t{1} << 30;
  const auto valid = [&](int64_t value) { return value >= least && value <= kLargest; };
  if (values.size() != count || !std::ranges::all_of(values, valid))
    fail<ModelError>("'{}' is {}, but it must have {} entries, each at least {}", name,
                     to_string(to_dims(values)), count, least);
}

}  // namespace

Size Sliding::positions(int axis, const Size& extent) const {
  return floor_div(extent + before[axis] + after[axis] - reach(axis), strides[axis]) + 1;
}

ir::Window Sliding::window() const {
  return {kernel, strides, dilations, static_shape(before).value(), static_shape(after).value()};
}

Sliding Sliding::without_padding() const {
  return {kernel, strides, dilations, Dims(rank(), 0), Dims(rank(), 0)};
}

Sliding read_window(const Call& call, Shape kernel) {
  const size_t rank = kernel.size();
  if (rank == 0) fail<ModelError>("the kernel must have at least one axis");
  Sliding sliding{std::move(kernel), call.integers("strides", Shape(rank, 1)),
                  call.integers("dilations", Shape(rank, 1))};
  const Shape pads = call.integers("pads", Shape(2 * rank, 0));
  check_list("kernel_shape", sliding.kernel, rank, 1);
  check_list("strides", sliding.strides, rank, 1);
  check_list("dilations", sliding.dilations, rank, 1);
  check_list("pads", pads, 2 * rank, 0);
  const auto middle = pads.begin() + sliding.rank();
  sliding.before.assign(pads.begin(), middle);
  sliding.after.assign(middle, pads.end());
  return sliding;
}

Sliding read_window(const Call& call, Shape kernel, Expr x) {
  Sliding sliding = read_window(call, std::move(kernel));
  with_rank(x, sliding.rank() + 2, "the input");
  const std::string mode = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (mode == "VALID") return sliding.without_padding();
  for (int axis = 0; mode != "NOTSET" && axis < sliding.rank(); ++axis) {
    const Size& extent = x.dim(axis + 2);
    const int64_t stride = sliding.strides[axis];
    const Size total =
        max((ceil_div(extent, stride) - 1) * stride + sliding.reach(axis) - extent, 0);
    sliding.before[axis] = floor_div(mode == "SAME_UPPER" ? total : total + 1, 2);
    sliding.after[axis] = total - sliding.before[axis];
  }
  return sliding;
}

Shape kernel_of(const Call& call, Expr weight) {
  Shape kernel;
  for (const Size& dim : weight.dims(2, weight.rank()))
    kernel.push_back(call.emitter().fixed(dim, "the kernel's size"));
  if (call.integers("kernel_shape", kernel) != kernel)
    fail<ModelError>("kernel_shape is {}, but the weight's kernel is {}",
                     to_string(call.integers("kernel_shape")), to_string(kernel));
  return kernel;
}

void require_fits(const Sliding& sliding, Expr x) {
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    const Size padded = x.dim(axis + 2) + sliding.before[axis] + sliding.after[axis];
    x.emitter().require(at_least(padded, sliding.reach(axis)),
                        "the padded input must be at least as large as the window");
  }
}

Expr pad_for(const Sliding& sliding, Expr x, double fill) {
  return pad(x, concat({0, 0}, sliding.before), concat({0, 0}, sliding.after), number(x, fill));
}

Expr convolve(const Call& call, Expr x, Expr w) {
  Sliding sliding = read_window(call, kernel_of(call, w), x);
  const int64_t groups = call.positive("group", 1);
  x = conform_axis(x, 1, w.dim(1) * groups, "the input");
  require_fits(sliding, x);
  if (!sliding.is_static()) {
    x = pad_for(sliding, x, 0);
    sliding = sliding.without_padding();
  }
  return call.emitter().add(ir::Conv{sliding.window(), groups}, {x, w});
}

Expr add_bias(Expr x, Expr bias) {
  return bias ? x + along(conform(bias, {x.dim(1)}, "the bias"), 1, x.rank()) : x;
}

}  // namespace plumb::import
