#include "accuracy/verdict/floor.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "accuracy/verdict/nodes.h"
#include "core/half.h"
#include "core/text.h"
#include "runtime/engine/switches.h"

namespace plumb::accuracy {
namespace {

constexpr int kTf32Bits = 11;
constexpr int kTwoBf16Bits = 16;
/// Not 22, because the lower half of a weight of ordinary size is subnormal.
constexpr int kTwoFp16Bits = 19;
/// The reference rounds too, so it can vouch for fewer bits than float64 has.
constexpr int kTrustedBits = 48;

int bits_of(DType type) { return std::min(float_format(type).significand_bits, kTrustedBits); }

/// A node rounds many times inside, in fp32 whatever it stores. That is as if its operands and its
/// result had a few bits fewer: for a sum of n terms, the error grows as √n.
int bits_lost_inside(const model::Node& node, const std::vector<Shape>& operands,
                     bool sums_in_turn) {
  const auto of_sum = [](int64_t terms) {
    return std::max(2, (static_cast<int>(std::bit_width(static_cast<uint64_t>(terms))) - 1) / 2);
  };
  if (is_product(node)) return of_sum(summed_terms(node, operands));
  if (sums_in_turn && is_long_sum(node) && !operands.empty() && !operands[0].empty()) {
    const Shape& x = operands[0];
    const int64_t image = x.size() < 4 ? 1 : element_count({x.begin() + 2, x.end()});
    return of_sum(std::max(std::ranges::max(x), image));
  }
  // A coordinate spends its leading bits on the pixel, and has only the rest for the weights.
  if (is_resampling(node) && !operands[0].empty()) {
    return 1 + std::min<int>(std::bit_width(static_cast<uint64_t>(operands[0].back())), 12);
  }
  return is_norm(node) || is_reduction(node) || is_approximated(node) ? 2 : 0;
}

/// Tensor cores truncate their sum after every 16 terms, so its error grows as n and not as √n.
int bits_after_tensor_cores(int64_t terms) {
  return bits_of(DType::F32) - std::bit_width(static_cast<uint64_t>(3 * terms / 16));
}

}  // namespace

RoundingModel::RoundingModel(const model::Model& model, const BuildOptions& options)
    : precision_(options.precision) {
  const auto pins = runtime::reaching_into_subgraphs(model, options).node_precisions;
  for (const model::Node* node : model::all_nodes(model)) {
    for (const NodePrecision& pin : pins) {
      if (glob_match(pin.nodes, node->label)) by_label_[node->label] = pin.precision;
    }
  }
}

Precision RoundingModel::precision_of(const model::Node& node) const {
  const auto pinned = by_label_.find(node.label);
  return pinned == by_label_.end() ? precision_ : pinned->second;
}

DType RoundingModel::storage(const model::Node& node, DType declared) const {
  if (!is_float(declared) || declared == DType::F64) return declared;
  switch (precision_of(node)) {
    case Precision::Declared: return declared;
    case Precision::FP16: return DType::F16;
    case Precision::BF16: return DType::BF16;
    default: return DType::F32;
  }
}

bool RoundingModel::pins_any_to(DType half) const {
  const Precision wanted = half == DType::F16 ? Precision::FP16 : Precision::BF16;
  return is_half(half) &&
         std::ranges::any_of(by_label_, [&](const auto& pin) { return pin.second == wanted; });
}

reference::Rounding RoundingModel::at(const model::Node& node, const std::vector<Shape>& operands,
                                      DType declared) const {
  const DType stored = storage(node, declared);
  const int arithmetic = bits_of(is_half(stored) ? DType::F32 : stored) -
                         bits_lost_inside(node, operands, sums_in_turn);
  const int bits = std::min(bits_of(stored), arithmetic);
  if (stored != DType::F32 || !is_product(node)) return {bits, bits};
  const Precision precision = precision_of(node);
  if (precision == Precision::TF32) return {kTf32Bits, bits};
  if (precision != Precision::FP16X3 && precision != Precision::BF16X3) return {bits, bits};
  const int summed = std::min(bits, bits_after_tensor_cores(summed_terms(node, operands)));
  return {std::min(summed, precision == Precision::FP16X3 ? kTwoFp16Bits : kTwoBf16Bits), summed};
}

double unit_roundoff(DType type) { return is_float(type) ? std::ldexp(1.0, -bits_of(type)) : 0; }

}  // namespace plumb::accuracy
