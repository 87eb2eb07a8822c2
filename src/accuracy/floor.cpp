#include "accuracy/floor.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "accuracy/nodes.h"
#include "core/half.h"
#include "core/text.h"

namespace plumb::accuracy {
namespace {

constexpr int kTf32Bits = 11;
/// The reference rounds too, so it can vouch for fewer bits than float64 has.
constexpr int kTrustedBits = 48;

int bits_of(DType type) { return std::min(float_format(type).significand_bits, kTrustedBits); }

/// A node rounds many times inside, in fp32 whatever it stores. That is as if its operands and its
/// result had a few bits fewer: for a sum of n terms, the error grows as √n.
int bits_lost_inside(const model::Node& node, const std::vector<Shape>& operands) {
  if (is_product(node)) {
    const int log_terms = std::bit_width(static_cast<uint64_t>(summed_terms(node, operands)));
    return std::max(2, (log_terms - 1) / 2);
  }
  // A coordinate spends its leading bits on the pixel, and has only the rest for the weights.
  if (is_resampling(node) && !operands[0].empty()) {
    return 1 + std::min<int>(std::bit_width(static_cast<uint64_t>(operands[0].back())), 12);
  }
  return is_norm(node) || is_reduction(node) || is_approximated(node) ? 2 : 0;
}

}  // namespace

RoundingModel::RoundingModel(const model::Model& model, const BuildOptions& options)
    : precision_(options.precision) {
  for (const model::Node* node : model::all_nodes(model)) {
    for (const NodePrecision& pin : options.node_precisions) {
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

reference::Rounding RoundingModel::at(const model::Node& node, const std::vector<Shape>& operands,
                                      DType declared) const {
  const DType stored = storage(node, declared);
  const int arithmetic =
      bits_of(is_half(stored) ? DType::F32 : stored) - bits_lost_inside(node, operands);
  const int bits = std::min(bits_of(stored), arithmetic);
  const bool tf32 =
      precision_of(node) == Precision::TF32 && stored == DType::F32 && is_product(node);
  return {tf32 ? kTf32Bits : bits, bits};
}

double unit_roundoff(DType type) { return is_float(type) ? std::ldexp(1.0, -bits_of(type)) : 0; }

}  // namespace plumb::accuracy
