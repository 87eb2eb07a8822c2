#include "rewrite/rule.h"
#include "rewrite/views.h"

namespace plumb::rewrite {
namespace {

Match through_pointwise(Node& root) {
  Values inputs = root.inputs;
  Nodes broadcasts;
  for (Value*& input : inputs) {
    if (!made_by<ir::Broadcast>(input)) continue;
    broadcasts.push_back(input->producer);
    input = operand(input);
  }
  if (broadcasts.empty()) return {};
  return replace_root(broadcasts, [inputs, &root](Builder& b) {
    return b.broadcast(b.add(root.op, inputs), root.output()->dims());
  });
}

/// The view to take of the broadcast's operand, which has the dims `small`.
std::optional<ir::Op> narrowed(const Node& view, const Dims& small) {
  if (view.is<ir::Transpose>()) return view.op;
  if (view.is<ir::Broadcast>()) return ir::Reshape{small};
  if (view.is<ir::Reshape>()) {
    const Regrouping groups = regroup(small, view.inputs[0]->dims(), view.output()->dims());
    if (groups.before != small) return {};
    return ir::Reshape{groups.after};
  }
  ir::Slice slice = *view.as<ir::Slice>();
  for (size_t axis = 0; axis < small.size(); ++axis) {
    if (small[axis] != 1) continue;
    slice.starts[axis] = 0;
    slice.dims[axis] = slice.steps[axis] = 1;
  }
  return slice;
}

Match through_view(Node& root) {
  Value* wide = root.inputs[0];
  if (!made_by<ir::Broadcast>(wide) || is_empty(wide->dims())) return {};
  const Dims small = with_rank(operand(wide)->dims(), wide->rank());
  const auto view = narrowed(root, small);
  if (!view) return {};
  return replace_root({wide->producer}, [=, &root](Builder& b) {
    Value* x = operand(wide);
    if (!root.is<ir::Broadcast>()) x = b.add(*view, {b.reshape(x, small)});
    return b.broadcast(x, root.output()->dims());
  });
}

Match into_attention(Node& root) {
  if (root.inputs.size() < 4 || !made_by<ir::Broadcast>(root.inputs[3])) return {};
  return replace_root({}, [&root](Builder& b) {
    Values inputs = root.inputs;
    inputs[3] = b.reshape(operand(inputs[3]), with_rank(operand(inputs[3])->dims(), 4));
    return b.add(root.op, inputs);
  });
}

Match sink_broadcast(Node& root, const Site&) {
  if (root.is<ir::Elementwise>() || root.is<ir::Cast>()) return through_pointwise(root);
  if (root.is<ir::Attention>()) return into_attention(root);
  return is_view(root) ? through_view(root) : Match();
}

}  // namespace

extern const Rule kSinkBroadcast{
    {"sink-broadcast", true, "Broadcasts as late as possible, so that masks stay small."},
    Stage::Simplify,
    sink_broadcast};

}  // namespace plumb::rewrite
