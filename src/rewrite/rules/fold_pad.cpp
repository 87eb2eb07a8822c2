#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

Match fold_pad(Node& root, const Site&) {
  if (!root.is<ir::Conv>()) return {};
  const Value* padded = root.inputs[0];
  const auto* pad = made_by<ir::Pad>(padded);
  if (!pad || pad->mode != ir::Pad::Mode::Fill || splat(operand(padded, 1)) != 0) return {};
  const auto before = static_shape(pad->before), after = static_shape(pad->after);
  if (!before || !after || part(padded->dims(), 0, 2) != part(operand(padded)->dims(), 0, 2))
    return {};
  ir::Conv conv = *root.as<ir::Conv>();
  ir::Window& window = conv.window;
  for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
    window.pads_before[axis] += (*before)[axis + 2];
    window.pads_after[axis] += (*after)[axis + 2];
    // Libraries have no fast kernel for windows that lie wholly in the padding.
    const int64_t reach = (window.kernel[axis] - 1) * window.dilations[axis];
    if (window.pads_before[axis] > reach || window.pads_after[axis] > reach) return {};
  }
  return replace_root({padded->producer}, [=, &root](Builder& b) {
    return b.add(conv, {operand(padded), root.inputs[1]});
  });
}

}  // namespace

extern const Rule kFoldPad{
    {"fold-pad", false, "Makes a Pad with zeros part of the convolution's own padding."},
    Stage::Fold,
    fold_pad};

}  // namespace plumb::rewrite
