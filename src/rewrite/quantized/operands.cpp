// Finds the products whose operands are codes.

#include <algorithm>

#include "rewrite/quantized/parts.h"

namespace plumb::rewrite {
namespace {

/// The extents of the operand's scale or zero point, axis by axis of the operand; nothing if its
/// views mix them.
std::optional<Dims> parameter_dims(const QuantizedOperand& found, int parameter, int rank) {
  const Values& inputs = found.dequantize->inputs;
  if (parameter >= std::ssize(inputs) || inputs[parameter]->count() == 1) return Dims(rank, 1);
  if (found.dequantize->as<ir::Dequantize>()->blocks.size > 1) return {};
  Dims dims = with_rank(inputs[parameter]->dims(), rank);
  for (const Node* view : found.views) {
    const auto* transpose = view->as<ir::Transpose>();
    if (!transpose || view->output()->rank() != rank || std::ssize(dims) != rank) return {};
    const Dims before = dims;
    for (int axis = 0; axis < rank; ++axis) dims[axis] = before[transpose->perm[axis]];
  }
  return dims;
}

std::optional<QuantizedOperand> quantized_operand(const Node& product, int side) {
  const Value* value = product.inputs[side];
  Nodes views;
  for (; moves_codes(*value->producer); value = operand(value))
    views.insert(views.begin(), value->producer);
  if (!made_by<ir::Dequantize>(value)) return {};
  const DType codes = operand(value)->dtype();
  if (bit_size(codes) > 8 || codes == DType::F8E8M0 || operand(value, kZeroPoint)->dtype() != codes)
    return {};
  const QuantizedOperand found{value->producer, std::move(views), side};
  return has_one_for_each_sum(product, found, kScale) ? std::optional(found) : std::nullopt;
}

bool reaches_reader_of_codes(const Value* value, const Target& target) {
  return std::ranges::any_of(value->users, [&](Node* user) {
    if (moves_codes(*user)) return reaches_reader_of_codes(user->output(), target);
    return as_quantized_product(*user) ||
           (keeps_weights_packed(*user, target) && user->inputs[1] == value);
  });
}

}  // namespace

bool moves_codes(const Node& node) {
  if (const auto* pad = node.as<ir::Pad>())
    return pad->mode != ir::Pad::Mode::Fill || splat(node.inputs[1]) == 0;
  if (const auto* remap = node.as<ir::Remap>()) return remap->mask.empty();
  return node.is<ir::Transpose>() || node.is<ir::Reshape>() || node.is<ir::Slice>() ||
         node.is<ir::Broadcast>();
}

std::optional<double> uniform_value(const Value* value) {
  const Constant* constant = value->constant();
  if (!constant || constant->count() <= Constant::kSmall) return splat(value);
  const Tensor wide = constant->read(DType::F32);
  const auto [least, most] = std::ranges::minmax(wide.values<float>());
  return least == most ? std::optional<double>(least) : std::nullopt;
}

bool has_one_for_each_sum(const Node& product, const QuantizedOperand& found, int parameter) {
  const int side = found.side;
  const int rank = product.inputs[side]->rank();
  const auto dims = parameter_dims(found, parameter, rank);
  if (!dims) return false;
  const Size in_one_sum =
      product.is<ir::Conv>() ? plumb::product(part(*dims, 1, rank)) : (*dims)[rank - 1 - side];
  return in_one_sum == 1;
}

std::optional<QuantizedProduct> as_quantized_product(Node& node) {
  const auto* conv = node.as<ir::Conv>();
  if (conv ? conv->window.kernel.empty() || conv->window.kernel.size() > 3 : !node.is<ir::MatMul>())
    return {};
  auto left = quantized_operand(node, 0), right = quantized_operand(node, 1);
  if (!left || !right) return {};
  return QuantizedProduct{&node, std::move(*left), std::move(*right)};
}

bool has_its_codes_read(const Node& dequantize, const Target& target) {
  return reaches_reader_of_codes(dequantize.output(), target);
}

}  // namespace plumb::rewrite
