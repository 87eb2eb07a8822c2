// Dynamic quantisers write MatMulInteger, a Cast and a Mul. As a product of two Dequantize nodes it
// is lowered to just that again, but in between it is a layer to the other rules.

#include "rewrite/quantized.h"
#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

/// The product of codes and constant codes that `floats` is the Cast of, and its only use.
Node* sums_behind(const Value* floats, const Site& site) {
  if (!made_by<ir::Cast>(floats) || floats->dtype() != DType::F32) return nullptr;
  const Value* sums = operand(floats);
  if (!made_by<ir::MatMul>(sums) || sums->dtype() != DType::I32 || !site.has_one_reader(floats) ||
      !site.has_one_reader(sums))
    return nullptr;
  const auto product = as_quantized_product(*sums->producer);
  if (!product || !product->left.views.empty() || !product->right.views.empty()) return nullptr;
  const Value* weights = product->right.dequantize->inputs[0];
  // The sums of an integer operator wrap, and those of a float one must not.
  const bool fits = weights->constant() && weights->rank() == 2 &&
                    weights->dims()[0].constant() <= kLongestSumOfCodes;
  return fits ? sums->producer : nullptr;
}

/// The scale as one for the left operand, or null for 1, and a constant for the columns.
std::optional<Pair> factors_of(Value* scale) {
  const auto suits_columns = [](const Value* x) { return x->constant() && x->rank() <= 1; };
  if (suits_columns(scale)) return Pair{nullptr, scale};
  const Node* product = applied(ScalarOp::Mul, scale);
  for (const Pair& sides : product ? either_order(*product) : std::vector<Pair>()) {
    if (sides.first->rank() == 0 && suits_columns(sides.second)) return sides;
  }
  return {};
}

Value* with_scale(Builder& b, const Value* centred, Value* scale) {
  return b.add(ir::Dequantize{DType::F32}, {operand(centred, 0), operand(centred, 1), scale});
}

Match raise_integer_product(Node& root, const Site& site) {
  if (!applied(ScalarOp::Mul, root.output())) return {};
  for (const Pair& sides : either_order(root)) {
    Node* sums = sums_behind(sides.first, site);
    const auto scales = sums ? factors_of(sides.second) : std::nullopt;
    if (!scales || root.output()->dims() != sums->output()->dims()) continue;
    return replace_root({sums, sides.first->producer}, [sums, scales = *scales](Builder& b) {
      Value* left = scales.first ? scales.first : b.scalar(DType::F32, 1);
      return b.add(ir::MatMul{}, {with_scale(b, sums->inputs[0], left),
                                  with_scale(b, sums->inputs[1], scales.second)});
    });
  }
  return {};
}

}  // namespace

extern const Rule kRaiseIntegerProduct{
    {"raise-integer-product", true,
     "Takes an integer product with weights and the scaling of its sums as one layer."},
    Stage::Raise,
    raise_integer_product};

}  // namespace plumb::rewrite
