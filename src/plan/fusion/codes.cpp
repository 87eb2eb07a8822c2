#include "plan/fusion/codes.h"

#include <algorithm>

#include "plan/coordinates.h"

namespace plumb::plan {
namespace {

/// Enough to see through a Quantize, a Dequantize and an activation.
constexpr int kFarthestLook = 12;

bool works_in_place(const ir::Node& node) {
  return node.is<ir::Elementwise>() || node.is<ir::Cast>() || is_bijective_view(node);
}

/// These load their operands and compute what they like of them. Others need floats in memory.
bool can_dequantize(const ir::Node& node) {
  return works_in_place(node) || is_view(node) || node.is<ir::Reduce>() || node.is<ir::Concat>() ||
         node.is<ir::Pad>() || node.is<ir::Remap>() || node.is<ir::Gather>() ||
         node.is<ir::Index>();
}

/// Whether the node only applies a zero point or a scale to the value, or rounds or rearranges it.
bool goes_on_dequantizing(const ir::Node& node, const ir::Value& value) {
  if (!works_in_place(node) || !is_float(node.output()->dtype())) return false;
  const auto* apply = node.as<ir::Elementwise>();
  if (!apply) return true;
  return (apply->op == ir::ScalarOp::Sub || apply->op == ir::ScalarOp::Mul) &&
         node.inputs[0] == &value &&
         (node.inputs[1]->constant() || node.inputs[1]->count() != value.count());
}

class Readers {
 public:
  Readers(const ir::Graph& graph, const ir::Node& first,
          const std::function<bool(const ir::Value&)>& is_later)
      : graph_(graph), first_(first), is_later_(is_later) {}

  bool are_all_later(const ir::Value& value) const {
    return !graph_.is_result(&value) && std::ranges::all_of(value.users, [&](const ir::Node* user) {
      if (goes_on_dequantizing(*user, value)) return are_all_later(*user->output());
      return can_dequantize(*user) && comes_later(*user->output(), kFarthestLook);
    });
  }

 private:
  bool comes_later(const ir::Value& value, int depth) const {
    const ir::Node& node = *value.producer;
    if (&node == &first_ || value.constant()) return false;
    if (graph_.precedes(&node, &first_)) return is_later_(value);
    if (!works_in_place(node)) return true;
    return depth > 0 && std::ranges::any_of(node.inputs, [&](const ir::Value* operand) {
             return comes_later(*operand, depth - 1);
           });
  }

  const ir::Graph& graph_;
  const ir::Node& first_;
  const std::function<bool(const ir::Value&)>& is_later_;
};

}  // namespace

bool is_dequantized_later(const ir::Graph& graph, const ir::Node& node,
                          const std::function<bool(const ir::Value&)>& is_later) {
  if (!node.is<ir::Cast>() || !is_float(node.output()->dtype())) return false;
  const DType codes = node.inputs[0]->dtype();
  return bit_size(codes) <= 8 && codes != DType::Bool &&
         Readers(graph, node, is_later).are_all_later(*node.output());
}

}  // namespace plumb::plan
