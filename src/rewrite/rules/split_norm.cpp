#include <algorithm>

#include "rewrite/affine.h"
#include "rewrite/rule.h"
#include "rewrite/views.h"

namespace plumb::rewrite {
namespace {

using enum ScalarOp;
using ir::ReduceKind;

constexpr double kLargestMargin = 0.25;

/// The Conv whose channels, ordered [phase, channel], x is a pixel shuffle of.
Value* shuffled_conv(Value* x) {
  const Dims at = indices_over(x->dims());
  for (const Origin& origin : origins_of(x, at)) {
    if (!is_bijective_view(*origin.path.back())) break;
    const Value* y = origin.value;
    if (made_by<ir::Conv>(y) && y->dims()[0] == x->dims()[0] && y->dims()[1] != x->dims()[1] &&
        divide_exactly(y->dims()[1], x->dims()[1]) && origin.coordinates[0] == at[0] &&
        mod(origin.coordinates[1], x->dims()[1]) == at[1])
      return origin.value;
  }
  return nullptr;
}

/// The share of a tensor's pixels that a crop leaves out, as a fraction of those that it keeps.
std::optional<double> margin_share(const Value* cropped) {
  const auto* crop = made_by<ir::Slice>(cropped);
  const Dims &kept = cropped->dims(), &whole = operand(cropped)->dims();
  if (!all_are(1, crop->steps) || part(kept, 0, 2) != part(whole, 0, 2)) return {};
  const auto inside = static_shape(part(kept, 2, cropped->rank()));
  const auto all = static_shape(part(whole, 2, cropped->rank()));
  if (!inside || !all) return {};
  return static_cast<double>(element_count(*all)) / static_cast<double>(element_count(*inside)) - 1;
}

/// [N, C, the pixels that the crop leaves out].
Value* margins_of(Builder& b, const Value* cropped) {
  const ir::Slice& crop = *made_by<ir::Slice>(cropped);
  Value* rest = operand(cropped);
  Values margins;
  for (int axis = 2; axis < rest->rank(); ++axis) {
    const Size begin = crop.starts[axis], end = begin + crop.dims[axis];
    for (Value* margin :
         {b.slice(rest, axis, 0, begin), b.slice(rest, axis, end, rest->dims()[axis] - end)}) {
      const Size pixels = product(part(margin->dims(), 2, margin->rank()));
      if (pixels != 0) margins.push_back(b.reshape(margin, {crop.dims[0], crop.dims[1], pixels}));
    }
    rest = b.slice(rest, axis, begin, crop.dims[axis]);
  }
  return b.concat(margins, 2);
}

struct Moments {
  Value* mean;
  Value* variance;

  /// Over the spatial axes, as [N, phases, channels].
  static Moments of(Builder& b, Value* y, const Size& channels) {
    const auto reduce = [&](ReduceKind kind) {
      return b.reshape(b.reduce(kind, y, axes_between(2, y->rank())),
                       {y->dims()[0], floor_div(y->dims()[1], channels), channels});
    };
    return {reduce(ReduceKind::Mean), reduce(ReduceKind::Variance)};
  }

  /// The mean square distance from `centre`.
  Value* around(Builder& b, Value* centre) const {
    Value* offset = b.apply(Sub, {mean, centre});
    return b.apply(Add, {variance, b.apply(Mul, {offset, offset})});
  }

  /// The parts along the axis are equally large.
  Moments pooled(Builder& b, int axis) const {
    Value* centre = b.reduce(ReduceKind::Mean, mean, {axis});
    return {centre, b.reduce(ReduceKind::Mean, around(b, centre), {axis})};
  }

  Value* inverse_deviation(Builder& b, double epsilon) const {
    return b.apply(Rsqrt, {b.apply(Add, {variance, b.scalar(variance->dtype(), epsilon)})});
  }

  /// Margins are few, and are pixels like the others, so taking them out cancels next to nothing.
  Moments without(Builder& b, const Moments& margins, double share) const {
    const auto corrected = [&](Value* all, Value* out) {
      return b.apply(
          Add, {all, b.apply(Mul, {b.apply(Sub, {all, out}), b.scalar(all->dtype(), share)})});
    };
    Value* centre = corrected(mean, margins.mean);
    Value* all = around(b, centre);
    return {centre, b.apply(Relu, {corrected(all, margins.around(b, centre))})};
  }
};

/// An image that is a pixel shuffle of a convolution's result, perhaps less some margins.
struct Subpixels {
  Value* image;
  Value* conv;
  double share;  ///< As margin_share().

  static std::optional<Subpixels> of(Value* x) {
    const bool cropped = made_by<ir::Slice>(x);
    const auto share = cropped ? margin_share(x) : 0;
    Value* conv = shuffled_conv(cropped ? operand(x) : x);
    if (!conv || !share || *share > kLargestMargin) return {};
    return Subpixels{x, conv, *share};
  }

  /// [N, 1, channels], from those of the phases.
  Moments moments(Builder& b) const {
    const Size channels = image->dims()[1];
    const Moments phases = Moments::of(b, conv, channels);
    // The margins come first, so that what follows is one kernel.
    const Moments margins = share > 0 ? Moments::of(b, margins_of(b, image), channels) : Moments{};
    const Moments all = phases.pooled(b, 1);
    return share > 0 ? all.without(b, margins, share) : all;
  }
};

Value* build_norm(Builder& b, const Subpixels& pixels, double epsilon) {
  Value* x = pixels.image;
  const Moments moments = pixels.moments(b);
  Value* factor = moments.inverse_deviation(b, epsilon);
  const Dims per_channel = joined(part(x->dims(), 0, 2), Dims(x->rank() - 2, 1));
  Value* centred = b.apply(Sub, {x, b.reshape(moments.mean, per_channel)});
  return b.apply(Mul, {centred, b.reshape(factor, per_channel)});
}

/// [N, groups, each]. A bias that is added after a pixel shuffle only moves the means.
Moments channel_moments(Builder& b, Value* image, const Size& each) {
  const auto shift = shift_step(image);
  const auto bias = shift ? along_axis(shift->amount, 1, image->dims()) : std::nullopt;
  const auto pixels = Subpixels::of(bias ? shift->x : image);
  if (!pixels) return Moments::of(b, image, each);
  Moments moments = pixels->moments(b);
  if (bias) moments.mean = b.apply(Add, {moments.mean, b.literal(*bias)});
  const Dims dims{image->dims()[0], floor_div(image->dims()[1], each), each};
  return {b.reshape(moments.mean, dims), b.reshape(moments.variance, dims)};
}

/// Whether the value is a few steps from a convolution, whose channels-last layout it then has.
bool follows_conv(Value* x, int steps = 6) {
  const Node& node = *x->producer;
  if (node.is<ir::Conv>() || node.is<ir::ConvTranspose>()) return true;
  if (shuffled_conv(node.is<ir::Slice>() ? operand(x) : x)) return true;
  const bool keeps_layout = node.is<ir::Elementwise>() || node.is<ir::Cast>() ||
                            node.is<ir::Concat>() || node.is<ir::Pool>() || node.is<ir::Remap>();
  return steps > 0 && keeps_layout && std::ranges::any_of(node.inputs, [&](Value* input) {
           return input->rank() == x->rank() && follows_conv(input, steps - 1);
         });
}

/// The channels in each group, if x is a convolution's image with its channels in groups.
std::optional<Size> group_size(const Value* x) {
  if (!made_by<ir::Reshape>(x)) return {};
  Value* image = operand(x);
  if (image->rank() < 3 || image->dims()[0] != x->dims()[0] || !follows_conv(image)) return {};
  const auto each = divide_exactly(image->dims()[1], x->dims()[1]);
  return each && *each != 1 ? each : std::nullopt;
}

/// Whether one kernel can hold a group in registers, and read it in whole sectors. That takes two
/// launches fewer than the statistics by channel, and leaves the convolution free to split its sum.
bool fits_one_kernel(const Value* x, const Size& each) {
  constexpr int64_t kLargestGroup = 32768;
  return product(part(x->dims(), 2, x->rank())).bounds().hi <= kLargestGroup &&
         each.bounds().lo >= 16 && each.known_divisor() % 4 == 0;
}

/// In channels-last a group is a few elements of every pixel, which are slow to read by themselves.
/// Each channel's statistics take whole vectors, and often come from the convolution's epilogue.
Value* build_group_norm(Builder& b, Value* x, const Size& each, double epsilon) {
  Value* image = operand(x);
  const Moments channels = channel_moments(b, image, each);
  const Moments groups = channels.pooled(b, 2);
  const auto per_channel = [&](Value* statistic) {
    return b.reshape(b.add(ir::Broadcast{channels.mean->dims()}, {statistic}),
                     joined(part(image->dims(), 0, 2), Dims(image->rank() - 2, 1)));
  };
  Value* factor = per_channel(groups.inverse_deviation(b, epsilon));
  Value* centred = b.apply(Sub, {image, per_channel(groups.mean)});
  return b.reshape(b.apply(Mul, {centred, factor}), x->dims());
}

Match split_norm(Node& root, const Site& site) {
  const auto* norm = root.as<ir::Norm>();
  if (!norm || !norm->centred || !site.target.reduces_in_epilogues) return {};
  Value* x = root.inputs[0];
  if (x->rank() < 3 || is_empty(x->dims()) || norm->axes != axes_between(2, x->rank())) return {};
  if (const auto each = group_size(x)) {
    if (fits_one_kernel(x, *each)) return {};
    return replace_root({},
                        [=](Builder& b) { return build_group_norm(b, x, *each, norm->epsilon); });
  }
  const auto pixels = Subpixels::of(x);
  if (!pixels) return {};
  return replace_root({}, [=](Builder& b) { return build_norm(b, *pixels, norm->epsilon); });
}

}  // namespace

extern const Rule kSplitNorm{{"split-norm", false,
                              "Takes a group norm's statistics channel by channel, and an instance "
                              "norm's phase by phase before a pixel shuffle."},
                             Stage::Align,
                             split_norm};

}  // namespace plumb::rewrite
