// Products for kernels that multiply codes as they are. Those know no zero points, so with zero
// points p and q, a sum of n terms is taken apart:
//
//   sum (a - p)(b - q) = sum ab - p sum b - q (sum a - n p)

#include <algorithm>

#include "core/narrow.h"
#include "rewrite/coordinates.h"
#include "rewrite/quantized/parts.h"
#include "rewrite/subpixel.h"

namespace plumb::rewrite {
namespace {

/// Depthwise kernels run along the channels, and may sum in fp32, which is exact for so many taps.
constexpr int64_t kFewestDepthwiseChannels = 16;
constexpr int64_t kMostDepthwiseTaps = 512;
constexpr int64_t kCodesInWord = 4;

bool is_fp8(const QuantizedOperand& found) {
  return (found.type() == DType::F8E4M3FN || found.type() == DType::F8E5M2) &&
         uniform_value(found.dequantize->inputs[kZeroPoint]) == 0;
}

Size terms_in_sum(const Node& node) {
  const Value* right = node.inputs[1];
  return node.is<ir::Conv>() ? product(part(right->dims(), 1, right->rank()))
                             : right->dims().end()[-2];
}

bool has_simple_zero_point(const Node& node, const QuantizedOperand& found) {
  const Value* zero = found.dequantize->inputs[kZeroPoint];
  if (uniform_value(zero) || zero->count() == 1) return true;
  // An image's zero point is also its padding.
  return (found.side == 1 || node.is<ir::MatMul>()) &&
         has_one_for_each_sum(node, found, kZeroPoint);
}

bool takes_groups(const QuantizedProduct& product, const ir::Conv& conv) {
  const Dims& w = product.node->inputs[1]->dims();
  if (w[1].known_divisor() % kCodesInWord == 0) return true;
  const Values& weights = product.right.dequantize->inputs;
  return w[1] == 1 && w[0] == conv.groups && conv.groups >= kFewestDepthwiseChannels &&
         element_count(conv.window.kernel) <= kMostDepthwiseTaps && product.right.views.empty() &&
         std::ranges::all_of(weights, &Value::constant);
}

/// Sums of constant I8 codes, which are [outer, terms, inner].
Constant sum_terms(const Constant& codes, int64_t terms, int64_t inner, const Shape& shape) {
  const Tensor values = codes.read(DType::I8);
  Tensor sums(DType::I32, shape);
  const int8_t* next = values.values<int8_t>().data();
  for (int64_t first = 0; first < sums.count(); first += inner) {
    int32_t* row = sums.values<int32_t>().data() + first;
    for (int64_t k = 0; k < terms; ++k, next += inner) {
      for (int64_t n = 0; n < inner; ++n) row[n] += next[n];
    }
  }
  return Constant(sums);
}

class Multiplication {
 public:
  Multiplication(Builder& b, const QuantizedProduct& product, const Target& target)
      : b_(b),
        node_(*product.node),
        target_(target),
        left_(operand_of(product.left, left_codes(*product.left.dequantize))),
        right_(operand_of(product.right, right_codes(*product.right.dequantize))) {
    if (const auto* conv = node_.as<ir::Conv>()) conv_ = *conv;
  }

  Value* build() {
    if (conv_ && left_.zero) pad_with_zero_point(conv_->window);
    // The corrections come first, so that the product's own kernel can subtract them.
    Values corrections;
    Value* p = left_.zero ? converted(b_, left_.zero, DType::I32) : nullptr;
    if (p) corrections.push_back(compute(b_, ScalarOp::Mul, {sums_of_right(), p}));
    if (right_.zero) {
      Value* sums = conv_ ? sums_of_windows(*conv_) : sum_along(left_.codes, -1);
      if (p) {
        Value* terms = converted(b_, b_.size(terms_in_sum(node_)), DType::I32);
        sums = b_.apply(ScalarOp::Sub, {sums, compute(b_, ScalarOp::Mul, {p, terms})});
      }
      Value* q = converted(b_, right_.zero, DType::I32);
      corrections.push_back(b_.apply(ScalarOp::Mul, {sums, q}));
    }
    Value* sums = conv_ ? convolve(*conv_) : multiply();
    for (Value* correction : corrections) sums = b_.apply(ScalarOp::Sub, {sums, correction});
    return sums;
  }

 private:
  struct Codes {
    Value* codes;
    Value* zero;  ///< Of the codes' type. In left_ and right_, null for 0.
  };

  Codes left_codes(const Node& dequantize) {
    Value *codes = dequantize.inputs[0], *zero = dequantize.inputs[kZeroPoint];
    if (is_float(codes->dtype())) return {codes, zero};
    if (bit_size(codes->dtype()) < 8) {
      codes = converted(b_, codes, holding_type(codes->dtype()));
      zero = converted(b_, zero, codes->dtype());
    }
    if (codes->dtype() == DType::U8 || !target_.prefers_unsigned_codes) return {codes, zero};
    return {with_other_sign(b_, codes), with_other_sign(b_, zero)};
  }

  Codes right_codes(const Node& dequantize) {
    Value *codes = dequantize.inputs[0], *zero = dequantize.inputs[kZeroPoint];
    if (is_float(codes->dtype()) || codes->dtype() == DType::I8) return {codes, zero};
    if (codes->dtype() == DType::U8) return {with_other_sign(b_, codes), with_other_sign(b_, zero)};
    return {centre(b_, dequantize, DType::I8), b_.integer(DType::I8, 0)};
  }

  /// Takes the codes through the operand's views.
  Codes operand_of(const QuantizedOperand& found, Codes given) {
    const auto uniform = uniform_value(given.zero);
    Value* zero = uniform ? b_.scalar(given.codes->dtype(), *uniform)
                          : along_result(b_, node_, found, given.zero);
    Value* codes = given.codes;
    for (const Node* view : found.views)
      codes =
          add_folded(b_, view->op, view->inputs.size() > 1 ? Values{codes, zero} : Values{codes});
    return {codes, uniform == 0 ? nullptr : zero};
  }

  void pad_with_zero_point(ir::Window& window) {
    if (all_are(0, window.pads_before) && all_are(0, window.pads_after)) return;
    const ir::Pad pad{ir::Pad::Mode::Fill, joined({0, 0}, to_dims(window.pads_before)),
                      joined({0, 0}, to_dims(window.pads_after))};
    left_.codes = add_folded(b_, pad, {left_.codes, left_.zero});
    window.pads_before = window.pads_after = Shape(window.kernel.size(), 0);
  }

  Value* sum_along(Value* codes, int axis) {
    return b_.reduce(ir::ReduceKind::Sum, b_.cast(codes, DType::I32),
                     {axis < 0 ? axis + codes->rank() : axis});
  }

  Value* sums_of_right() {
    Value* w = right_.codes;
    Dims dims = conv_ ? joined({w->dims()[0]}, Dims(w->rank() - 2, 1)) : w->dims();
    if (!conv_) dims.end()[-2] = 1;
    const Size terms = terms_in_sum(node_);
    if (const Constant* known = w->constant()) {
      const Shape shape = evaluate(dims, {});
      return b_.literal(sum_terms(*known, terms.constant(), conv_ ? 1 : shape.back(), shape));
    }
    return conv_ ? b_.reshape(sum_along(b_.reshape(w, {dims[0], terms}), 1), dims)
                 : sum_along(w, -2);
  }

  /// The sum of the codes that each point of the result reads: of channels first, then of taps.
  Value* sums_of_windows(const ir::Conv& conv) {
    Value* x = left_.codes;
    const Dims groups{x->dims()[0], conv.groups}, spatial = part(x->dims(), 2, x->rank());
    Value* split = b_.reshape(x, joined(joined(groups, {right_.codes->dims()[1]}), spatial));
    Value* sums = b_.reshape(sum_along(split, 2), joined(groups, spatial));
    sums = b_.add(ir::Pool{ir::ReduceKind::Sum, conv.window}, {sums});
    const Dims& result = node_.output()->dims();
    if (conv.groups == 1 || result[1] == conv.groups) return sums;
    Dims coordinates = indices_over(result);
    coordinates[1] = floor_div(coordinates[1], floor_div(result[1], conv.groups));
    return remap(b_, sums, result, coordinates);
  }

  /// The added weights are 0, so the added codes count for nothing.
  Value* aligned(Value* codes, int axis) {
    const int64_t unit = target_.code_alignment;
    const Size& length = codes->dims()[axis];
    if (length.known_divisor() % unit == 0) return codes;
    return pad_axis(b_, codes, axis, ceil_div(length, unit) * unit);
  }

  Value* multiply() {
    Value *a = left_.codes, *w = right_.codes;
    return b_.add(ir::MatMul{.of_codes = true},
                  {aligned(a, a->rank() - 1), aligned(w, w->rank() - 2)});
  }

  Value* convolve(ir::Conv conv) {
    conv.of_codes = true;
    Values operands{left_.codes, right_.codes};
    if (conv.groups > 1) return b_.add(conv, operands);
    // A float8 NaN would spread through the weights of 0 that fill a kernel out to whole strides.
    const auto divides = [](int64_t stride, int64_t taps) { return taps % stride == 0; };
    const bool is_whole = std::ranges::equal(conv.window.strides, conv.window.kernel, divides);
    if ((is_whole || is_integer(left_.codes->dtype())) && right_.codes->constant() &&
        2 * right_.codes->dims()[1].constant() <= target_.code_alignment &&
        gains_from_phases(conv.window, right_.codes, target_.code_alignment)) {
      operands = phases_as_channels(b_, operands, conv.window, node_.output()->dims(),
                                    target_.code_alignment);
      conv.window = plain_window(kernel_in_strides(conv.window));
    }
    return b_.add(conv, {aligned(operands[0], 1), aligned(operands[1], 1)});
  }

  Builder& b_;
  const Node& node_;
  const Target& target_;
  Codes left_;
  Codes right_;
  std::optional<ir::Conv> conv_;
};

}  // namespace

bool takes_codes(const QuantizedProduct& product, const Target& target) {
  const Node& node = *product.node;
  const auto* conv = node.as<ir::Conv>();
  const bool grouped = conv && conv->groups > 1;
  if (is_empty(node.inputs[0]->dims()) || is_empty(node.inputs[1]->dims())) return false;
  if (is_float(product.left.type()) || is_float(product.right.type()))
    return target.fp8_products && !grouped && is_fp8(product.left) && is_fp8(product.right);
  if (grouped ? !target.int8_grouped || !takes_groups(product, *conv) : !target.int8_products)
    return false;
  // An integer result wraps as the kernels' sums do, but one that is scaled must not.
  if (is_float(node.output()->dtype()) && terms_in_sum(node).bounds().hi > kLongestSumOfCodes)
    return false;
  return has_simple_zero_point(node, product.left) && has_simple_zero_point(node, product.right);
}

Value* multiply_codes(Builder& b, const QuantizedProduct& product, const Target& target) {
  return Multiplication(b, product, target).build();
}

}  // namespace plumb::rewrite
