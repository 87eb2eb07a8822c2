#include <algorithm>

#include "rewrite/affine.h"
#include "rewrite/quantized.h"
#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

/// Each window of such a pool has an element of its operand, and a positive scale keeps the order.
bool takes_largest(const Node& node) {
  const auto* pool = node.as<ir::Pool>();
  if (!pool || pool->kind != ir::ReduceKind::Max) return false;
  const ir::Window& window = pool->window;
  return all_are(1, window.dilations) &&
         std::ranges::equal(window.pads_before, window.kernel, std::less()) &&
         std::ranges::equal(window.pads_after, window.kernel, std::less());
}

bool undoes(const Node& quantize, const Node& dequantize) {
  const DType codes = quantize.output()->dtype();
  if (!is_integer(codes) || bit_size(codes) != 8 || dequantize.inputs[0]->dtype() != codes)
    return false;
  const auto zero = splat(quantize.inputs[1]), scale = splat(quantize.inputs[2]);
  const Constant* known = quantize.inputs[2]->constant();
  return zero && zero == splat(dequantize.inputs[1]) && scale > 0 &&
         scale == splat(dequantize.inputs[2]) && known && is_moderate(*known);
}

Match move_codes(Node& root, const Site&) {
  if (!root.is<ir::Quantize>()) return {};
  Nodes moves;
  Node* node = root.inputs[0]->producer;
  for (; node->inputs.size() == 1 && (moves_codes(*node) || takes_largest(*node));
       node = node->inputs[0]->producer)
    moves.insert(moves.begin(), node);
  if (!node->is<ir::Dequantize>() || !undoes(root, *node)) return {};
  return replace_root(moves, [=](Builder& b) {
    Value* codes = node->inputs[0];
    for (const Node* move : moves) codes = b.add(move->op, {codes});
    return codes;
  });
}

}  // namespace

extern const Rule kMoveCodes{
    {"move-codes", true,
     "Rearranges and max-pools the codes themselves, where they are quantised again alike."},
    Stage::Simplify,
    move_codes};

}  // namespace plumb::rewrite
