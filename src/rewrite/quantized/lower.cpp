#include <algorithm>
#include <map>

#include "core/narrow.h"
#include "ir/dequantize.h"
#include "rewrite/quantized/parts.h"
#include "rewrite/rule.h"
#include "rewrite/sensitivity/sensitivity.h"

namespace plumb::rewrite {
namespace {

Value* scale_of(const Node& dequantize) {
  return dequantize.inputs.size() > kScale ? dequantize.inputs[kScale] : nullptr;
}

/// The node's zero point or scale, shaped to broadcast to its result.
Value* parameter_of(Builder& b, const Node& node, int position, const ir::Blocks& blocks,
                    DType type) {
  Value* values = converted(b, node.inputs[position], type);
  if (blocks.size == 1 || values->count() == 1) return values;
  Dims dims = values->dims();
  if (dims[blocks.axis] == 1) return values;
  dims[blocks.axis] = node.output()->dims()[blocks.axis];
  Dims coordinates = indices_over(dims);
  coordinates[blocks.axis] = floor_div(coordinates[blocks.axis], blocks.size);
  return folded(b, remap(b, values, dims, coordinates));
}

std::vector<Constant> constants_of(std::span<Value* const> values) {
  std::vector<Constant> constants;
  for (const Value* value : values) {
    if (!value->constant()) return {};
    constants.push_back(*value->constant());
  }
  return constants;
}

Value* as_declared(Builder& b, Value* floats, DType type) {
  return type == DType::F32 ? floats : b.add(ir::Cast{type, /*rounds=*/!is_half(type)}, {floats});
}

Value* rescale(Builder& b, const Node& node, Value* centred) {
  const auto& op = *node.as<ir::Dequantize>();
  Value* scale = parameter_of(b, node, 2, op.blocks, DType::F32);
  return as_declared(b, b.apply(ScalarOp::Mul, {centred, scale}), op.to);
}

/// A scale that is found at run time costs nothing to keep in fp32, and may underflow a half.
void keep_wide(Value* scale) {
  if (scale->constant() || scale->count() != 1 || scale->sensitivity >= ir::Sensitivity::Data)
    return;
  if (!is_float(scale->dtype())) return;
  scale->sensitivity = ir::Sensitivity::Data;
  for (Value* source : scale->producer->inputs) keep_wide(source);
}

class Lowering {
 public:
  Lowering(ir::Graph& graph, const Target& target) : graph_(graph), target_(target) {}

  void run() {
    for (const Node& node : graph_.nodes()) {
      if (node.is<ir::Quantize>()) keep_wide(node.inputs[kScale]);
    }
    if (multiplies_integers()) choose_signs(graph_, target_);
    replace_each([&](Builder& b, Node& node) {
      if (const auto product = as_quantized_product(node)) return multiply(b, *product);
      return keeps_weights_packed(node, target_) ? multiply_packed_weights(b, node) : nullptr;
    });
    remove_dead_nodes(graph_);
    replace_each([&](Builder& b, Node& node) -> Value* {
      if (node.is<ir::Quantize>()) return lower_quantize(b, node);
      if (!node.is<ir::Dequantize>()) return nullptr;
      const auto known = centred_.find(node.id);
      const bool shares = known != centred_.end() && !known->second->constant() && scale_of(node);
      return shares ? rescale(b, node, known->second) : lower_dequantize(b, node);
    });
    remove_dead_nodes(graph_);
  }

 private:
  void replace_each(const std::function<Value*(Builder&, Node&)>& replacement) {
    std::list<Node>& nodes = graph_.nodes();
    for (auto node = nodes.begin(); node != nodes.end(); ++node) {
      const int first_new = graph_.node_count();
      Builder b(graph_, &*node, node->sources);
      Value* value = replacement(b, *node);
      if (!value) continue;
      replace_checked(graph_, node->output(), value, "lowering quantisation");
      ir::Sensitivity mark = rewrite::sensitivity_of(*node);
      // Codes carry no mark, but the division that makes them of a sensitive value is as written.
      if (node->is<ir::Quantize>() && node->inputs[0]->sensitivity == ir::Sensitivity::Jump)
        mark = ir::Sensitivity::Jump;
      for (auto added = node; added != nodes.begin() && std::prev(added)->id >= first_new;)
        raise_sensitivity(*--added, mark);
    }
  }

  Value* codes_of(const QuantizedOperand& found) {
    Value*& centred = centred_[found.dequantize->id];
    if (!centred) {
      Builder b(graph_, found.dequantize, found.dequantize->sources);
      centred = centre(b, *found.dequantize, DType::F32);
    }
    Value* codes = centred;
    for (Node* view : found.views) {
      Builder b(graph_, view, view->sources);
      Values operands{codes};
      if (view->inputs.size() > 1) operands.push_back(b.scalar(DType::F32, 0));
      codes = add_folded(b, view->op, operands);
    }
    return codes;
  }

  Value* sums_of(Builder& b, const QuantizedProduct& product) {
    if (takes_codes(product, target_)) return multiply_codes(b, product, target_);
    Value* left = codes_of(product.left);
    return sum_codes(b, product, left, codes_of(product.right), target_);
  }

  Value* multiply(Builder& b, const QuantizedProduct& product) {
    const Node& node = *product.node;
    const DType type = node.output()->dtype();
    if (!is_float(type)) return b.cast(sums_of(b, product), type);

    // The scale comes first, so that the product's own kernel can apply it.
    Value* left = along_result(b, node, product.left, scale_of(*product.left.dequantize));
    Value* right = along_result(b, node, product.right, scale_of(*product.right.dequantize));
    Value* scale = compute(b, ScalarOp::Mul, {left, right});
    Value* sums = b.cast(sums_of(b, product), DType::F32);
    return as_declared(b, b.apply(ScalarOp::Mul, {sums, scale}), type);
  }

  bool multiplies_integers() {
    return std::ranges::any_of(graph_.nodes(), [&](Node& node) {
      const auto product = as_quantized_product(node);
      return product && is_integer(product->left.type()) && takes_codes(*product, target_);
    });
  }

  ir::Graph& graph_;
  const Target& target_;
  std::map<int, Value*> centred_;  ///< By the id of the Dequantize.
};

}  // namespace

Value* compute(Builder& b, ScalarOp op, const Values& operands) {
  return add_folded(b, ir::Elementwise{op}, operands);
}

Value* converted(Builder& b, Value* x, DType to) {
  return x->dtype() == to ? x : add_folded(b, ir::Cast{to}, {x});
}

Value* pad_axis(Builder& b, Value* x, int axis, const Size& extent) {
  ir::Pad pad{ir::Pad::Mode::Fill, Dims(x->rank(), 0), Dims(x->rank(), 0)};
  pad.after[axis] = extent - x->dims()[axis];
  return pad.after[axis] == 0 ? x : add_folded(b, pad, {x, b.scalar(x->dtype(), 0)});
}

Value* centre(Builder& b, const Node& node, DType type) {
  const ir::Blocks& blocks = node.as<ir::Dequantize>()->blocks;
  const auto constants = constants_of(std::span(node.inputs).first(2));
  if (!constants.empty() && is_float(type))
    return b.literal(fold_dequantize(ir::Dequantize{type, blocks}, constants));
  Value* codes = converted(b, node.inputs[0], type);
  if (splat(node.inputs[1]) == 0) return codes;
  return compute(b, ScalarOp::Sub, {codes, parameter_of(b, node, 1, blocks, type)});
}

Value* along_result(Builder& b, const Node& product, const QuantizedOperand& found, Value* values) {
  if (values->count() == 1) return add_folded(b, ir::Reshape{}, {values});
  const int rank = found.dequantize->output()->rank();
  values = add_folded(b, ir::Reshape{with_rank(values->dims(), rank)}, {values});
  for (const Node* view : found.views) values = add_folded(b, view->op, {values});
  // A filter's first axis is the result's second.
  const bool of_filters = product.is<ir::Conv>() && found.side == 1;
  return of_filters ? add_folded(b, ir::Reshape{part(values->dims(), 0, -1)}, {values}) : values;
}

Value* lower_quantize(Builder& b, const Node& node) {
  const auto& op = *node.as<ir::Quantize>();
  const DType type = node.output()->dtype();
  Value* steps =
      compute(b, ScalarOp::Div, {node.inputs[0], parameter_of(b, node, 2, op.blocks, DType::F32)});
  // Folding works in float64, where a tie of the fp32 quotient is none.
  if (steps->constant()) steps = add_folded(b, ir::Cast{DType::F32}, {steps});
  if (is_integer(type)) steps = compute(b, ScalarOp::Round, {steps});
  if (splat(node.inputs[1]) != 0)
    steps = compute(b, ScalarOp::Add, {steps, parameter_of(b, node, 1, op.blocks, DType::F32)});
  if (is_float(type) && op.saturate) {
    const ValueRange range = value_range(type);
    steps = compute(b, ScalarOp::Max, {steps, b.scalar(DType::F32, range.low)});
    steps = compute(b, ScalarOp::Min, {steps, b.scalar(DType::F32, range.high)});
  }
  Value* codes = converted(b, steps, type);
  // Codes are small, so they are held and not computed again for each reader.
  return codes->constant() ? b.literal(Constant(codes->constant()->exact())) : codes;
}

Value* lower_dequantize(Builder& b, const Node& node) {
  if (!scale_of(node)) return centre(b, node, DType::I32);
  const auto constants = constants_of(node.inputs);
  if (!constants.empty()) return b.literal(fold_dequantize(*node.as<ir::Dequantize>(), constants));
  return rescale(b, node, centre(b, node, DType::F32));
}

void lower_quantization(ir::Graph& graph, const Target& target) { Lowering(graph, target).run(); }

}  // namespace plumb::rewrite
