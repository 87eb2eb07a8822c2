#include "rewrite/quantized.h"

#include <algorithm>
#include <map>

#include "core/narrow.h"
#include "ir/dequantize.h"
#include "rewrite/rule.h"
#include "rewrite/sensitivity/sensitivity.h"

namespace plumb::rewrite {
namespace {

// ---- Finding products

/// Whether the node gives its operand's elements and zeros, which it can do to codes as well.
bool moves_codes(const Node& node) {
  if (const auto* pad = node.as<ir::Pad>())
    return pad->mode != ir::Pad::Mode::Fill || splat(node.inputs[1]) == 0;
  if (const auto* remap = node.as<ir::Remap>()) return remap->mask.empty();
  return node.is<ir::Transpose>() || node.is<ir::Reshape>() || node.is<ir::Slice>() ||
         node.is<ir::Broadcast>();
}

Value* scale_of(const Node& dequantize) {
  return dequantize.inputs.size() > 2 ? dequantize.inputs[2] : nullptr;
}

/// The extents of the operand's scale, axis by axis of the operand; nothing if its views mix them.
std::optional<Dims> scale_dims(const QuantizedOperand& found, int rank) {
  const Value* scale = scale_of(*found.dequantize);
  if (!scale || scale->count() == 1) return Dims(rank, 1);
  if (found.dequantize->as<ir::Dequantize>()->blocks.size > 1) return {};
  Dims dims = with_rank(scale->dims(), rank);
  for (const Node* view : found.views) {
    const auto* transpose = view->as<ir::Transpose>();
    if (!transpose || view->output()->rank() != rank || std::ssize(dims) != rank) return {};
    const Dims before = dims;
    for (int axis = 0; axis < rank; ++axis) dims[axis] = before[transpose->perm[axis]];
  }
  return dims;
}

std::optional<QuantizedOperand> quantized_operand(const Node& product, int position) {
  const Value* value = product.inputs[position];
  const int rank = value->rank();
  Nodes views;
  for (; moves_codes(*value->producer); value = operand(value))
    views.insert(views.begin(), value->producer);
  if (!made_by<ir::Dequantize>(value)) return {};
  const DType codes = operand(value)->dtype();
  if (bit_size(codes) > 8 || codes == DType::F8E8M0 || operand(value, 1)->dtype() != codes)
    return {};
  const QuantizedOperand found{value->producer, std::move(views)};
  const auto dims = scale_dims(found, rank);
  if (!dims) return {};
  const Size scales_in_sum =
      product.is<ir::Conv>() ? plumb::product(part(*dims, 1, rank)) : (*dims)[rank - 1 - position];
  return scales_in_sum == 1 ? std::optional(found) : std::nullopt;
}

bool reaches_quantized_product(const Value* value) {
  return std::ranges::any_of(value->users, [](Node* user) {
    return moves_codes(*user) ? reaches_quantized_product(user->output())
                              : as_quantized_product(*user).has_value();
  });
}

// ---- Elementwise forms

Value* compute(Builder& b, ScalarOp op, const Values& operands) {
  return add_folded(b, ir::Elementwise{op}, operands);
}

Value* converted(Builder& b, Value* x, DType to) {
  return x->dtype() == to ? x : add_folded(b, ir::Cast{to}, {x});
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

/// A Dequantize's codes less its zero point.
Value* centre(Builder& b, const Node& node, DType type) {
  const ir::Blocks& blocks = node.as<ir::Dequantize>()->blocks;
  const auto constants = constants_of(std::span(node.inputs).first(2));
  if (!constants.empty() && is_float(type))
    return b.literal(fold_dequantize(ir::Dequantize{type, blocks}, constants));
  Value* codes = converted(b, node.inputs[0], type);
  if (splat(node.inputs[1]) == 0) return codes;
  return compute(b, ScalarOp::Sub, {codes, parameter_of(b, node, 1, blocks, type)});
}

Value* rescale(Builder& b, const Node& node, Value* centred) {
  const auto& op = *node.as<ir::Dequantize>();
  Value* scale = parameter_of(b, node, 2, op.blocks, DType::F32);
  return b.cast(b.apply(ScalarOp::Mul, {centred, scale}), op.to);
}

class Lowering {
 public:
  Lowering(ir::Graph& graph, const Target& target) : graph_(graph), target_(target) {}

  void run() {
    replace_each([&](Builder& b, Node& node) {
      const auto product = as_quantized_product(node);
      return product ? multiply(b, *product) : nullptr;
    });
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
      for (auto added = node; added != nodes.begin() && std::prev(added)->id >= first_new;)
        raise_sensitivity(*--added, rewrite::sensitivity_of(*node));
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

  static Value* viewed_scale(Builder& b, const QuantizedOperand& found, int rank) {
    Value* scale = scale_of(*found.dequantize);
    if (scale->count() == 1) return add_folded(b, ir::Reshape{}, {scale});
    scale = add_folded(b, ir::Reshape{with_rank(scale->dims(), rank)}, {scale});
    for (const Node* view : found.views) scale = add_folded(b, view->op, {scale});
    return scale;
  }

  Value* multiply(Builder& b, const QuantizedProduct& product) {
    const Node& node = *product.node;
    Value* left = codes_of(product.left);
    Value* right = codes_of(product.right);
    const DType type = node.output()->dtype();
    if (!is_float(type)) return b.cast(sum_codes(b, product, left, right, target_), type);

    // The scale comes first, so that the product's own kernel can apply it.
    Value* left_scale = viewed_scale(b, product.left, left->rank());
    Value* right_scale = viewed_scale(b, product.right, right->rank());
    if (node.is<ir::Conv>() && right_scale->rank() > 0)
      right_scale = add_folded(b, ir::Reshape{part(right_scale->dims(), 0, -1)}, {right_scale});
    Value* scale = compute(b, ScalarOp::Mul, {left_scale, right_scale});
    Value* sums = b.cast(sum_codes(b, product, left, right, target_), DType::F32);
    return b.cast(b.apply(ScalarOp::Mul, {sums, scale}), type);
  }

  ir::Graph& graph_;
  const Target& target_;
  std::map<int, Value*> centred_;  ///< By the id of the Dequantize.
};

}  // namespace

std::optional<QuantizedProduct> as_quantized_product(Node& node) {
  const auto* conv = node.as<ir::Conv>();
  if (conv ? conv->window.kernel.empty() || conv->window.kernel.size() > 3 : !node.is<ir::MatMul>())
    return {};
  auto left = quantized_operand(node, 0), right = quantized_operand(node, 1);
  if (!left || !right) return {};
  return QuantizedProduct{&node, std::move(*left), std::move(*right)};
}

bool feeds_quantized_product(const Node& dequantize) {
  return reaches_quantized_product(dequantize.output());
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
