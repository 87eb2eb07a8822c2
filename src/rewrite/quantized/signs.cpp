// A U8 code and an I8 code that differ by 128 stand for the same value, if their zero points differ
// likewise. So a tensor can be stored in whichever type its readers are fastest with.

#include <algorithm>
#include <map>

#include "core/file.h"
#include "rewrite/quantized/parts.h"
#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

constexpr int kHalfOfByte = 128;

DType other_sign(DType type) { return type == DType::U8 ? DType::I8 : DType::U8; }

bool is_right_operand(const Value* value) {
  return std::ranges::any_of(value->users, [&](Node* user) {
    if (moves_codes(*user)) return is_right_operand(user->output());
    return as_quantized_product(*user) && user->inputs[1] == value;
  });
}

/// A zero point of 0 needs no correction, and is what kernels pad with.
DType best_type(const Node& dequantize, const Target& target) {
  if (is_right_operand(dequantize.output())) return DType::I8;
  if (target.prefers_unsigned_codes) return DType::U8;
  const DType type = dequantize.inputs[0]->dtype();
  const auto zero = uniform_value(dequantize.inputs[kZeroPoint]);
  return zero == kHalfOfByte || zero == -kHalfOfByte ? other_sign(type) : type;
}

class Recoder {
 public:
  explicit Recoder(ir::Graph& graph) : graph_(graph) {}

  /// The codes with the other sign, if the Quantize that they come from can give that for free.
  Value* recode(const Value* codes) {
    const auto [known, is_new] = recoded_.try_emplace(codes->id);
    if (is_new) known->second = rebuild(*codes->producer);
    // A tap that computed the codes anew might round a value at a midpoint the other way.
    if (is_new && known->second) known->second->names_with_other_sign = codes->names;
    return known->second;
  }

 private:
  Value* rebuild(Node& node) {
    Builder b(graph_, &node, node.sources);
    Values inputs = node.inputs;
    if (node.is<ir::Quantize>()) {
      inputs[kZeroPoint] = with_other_sign(b, inputs[kZeroPoint]);
      return b.add(node.op, inputs);
    }
    const auto* pool = node.as<ir::Pool>();
    const bool selects = pool ? pool->kind == ir::ReduceKind::Max : moves_codes(node);
    Value* source = selects && inputs.size() == 1 ? recode(inputs[0]) : nullptr;
    return source ? b.add(node.op, {source}) : nullptr;
  }

  ir::Graph& graph_;
  std::map<int, Value*> recoded_;
};

}  // namespace

Constant shifted_codes(const Constant& codes, int offset, DType to) {
  if (offset == 0 && codes.dtype() == to) return codes;
  const auto shift = [=] {
    const Tensor given = codes.exact();
    Tensor result = Tensor::uninitialized(to, given.shape());
    const auto* first = static_cast<const uint8_t*>(given.data());
    std::transform(first, first + given.count(), static_cast<uint8_t*>(result.data()),
                   [step = offset](uint8_t code) { return static_cast<uint8_t>(code - step); });
    if (given.count() > Constant::kSmall) evict(given.owner(), given.data(), given.byte_count());
    return result;
  };
  if (codes.count() <= Constant::kSmall) return Constant(shift());
  return Constant::deferred(to, codes.shape(), shift, codes.steps() + 1);
}

Value* with_other_sign(Builder& b, Value* codes) {
  const DType to = other_sign(codes->dtype());
  if (const Constant* known = codes->constant())
    return b.literal(shifted_codes(*known, kHalfOfByte, to));
  const int top_bit = to == DType::U8 ? kHalfOfByte : -kHalfOfByte;
  return b.apply(ScalarOp::Xor, {b.cast(codes, to), b.integer(to, top_bit)});
}

void choose_signs(ir::Graph& graph, const Target& target) {
  Recoder recoder(graph);
  for (Node& node : graph.nodes()) {
    if (!node.is<ir::Dequantize>()) continue;
    const DType type = node.inputs[0]->dtype();
    if ((type != DType::U8 && type != DType::I8) || node.inputs[kZeroPoint]->dtype() != type)
      continue;
    Values inputs = node.inputs;
    inputs[0] = best_type(node, target) == type ? nullptr : recoder.recode(inputs[0]);
    if (!inputs[0]) continue;
    Builder b(graph, &node, node.sources);
    inputs[kZeroPoint] = with_other_sign(b, inputs[kZeroPoint]);
    replace_checked(graph, node.output(), b.add(node.op, inputs), "choosing signs");
  }
  remove_dead_nodes(graph);
}

}  // namespace plumb::rewrite
