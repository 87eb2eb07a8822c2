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

/// Plumb adds a reduction's terms in a tree, whose leaves are short runs added in turn.
constexpr int64_t kLongestRunInTree = 64;
constexpr int kMostBitsLost = 16;
/// A model with half inputs and more products than this is an fp32 network behind casts.
constexpr int64_t kMostProductsBehindCasts = 4;

int bits_lost_in_sum(int64_t count, Terms terms) {
  const auto log2 = static_cast<int>(std::bit_width(static_cast<uint64_t>(count))) - 1;
  return std::clamp(terms == Terms::Repeated ? log2 - 2 : log2 / 2, 2, kMostBitsLost);
}

/// The axes are operands, so this takes the longest that they could be.
int64_t longest_reduction(const Shape& x) {
  if (x.empty()) return 1;
  return std::max(std::ranges::max(x), x.size() < 4 ? 1 : element_count({x.begin() + 2, x.end()}));
}

/// How many terms the node may add one after another, or 0 if it adds none.
int64_t terms_in_turn(const model::Node& node, const std::vector<Shape>& operands, Terms terms,
                      bool is_other_runtime) {
  if (operands.empty()) return 0;
  if (is_product(node)) return summed_terms(node, operands);
  if (is_one_of(node, {"Mean", "Sum"})) return operands.size() > 2 ? std::ssize(operands) : 0;
  if (is_one_of(node, {"RotaryEmbedding", "com.microsoft.RotaryEmbedding"})) return 2;
  if (is_one_of(node, {"com.microsoft.BiasAdd"})) return 3;
  if (is_one_of(node, {"MultiscaleDeformableAttnPlugin_TRT"}) && operands.back().size() == 5)
    return 4 * operands.back()[3] * operands.back()[4];  // Pixels, levels and points.
  if (is_accumulating_scatter(node) && operands.size() > 2) return longest_reduction(operands[2]);
  if (is_one_of(node, {"AveragePool", "LpPool"}))
    return element_count(node.get<std::vector<int64_t>>("kernel_shape", {}));
  if (!is_norm(node) && !is_reduction(node)) return 0;
  const int64_t longest = longest_reduction(operands[0]);
  if (node.op_type.starts_with("Cum") || (is_other_runtime && is_long_sum(node))) return longest;
  if (terms == Terms::Varied) return 1;
  return std::min(longest, is_other_runtime ? 8 * kLongestRunInTree : kLongestRunInTree);
}

/// A node rounds many times inside, in fp32 whatever it stores. That is as if its operands and its
/// result had a few bits fewer.
int bits_lost_inside(const model::Node& node, const std::vector<Shape>& operands, Terms terms,
                     bool is_other_runtime) {
  // A state that is slow to forget keeps the roundings of every step, and its gates round alike.
  if (is_one_of(node, {"GRU", "LSTM", "RNN"}) && !operands.empty() && operands[0].size() == 3) {
    const int64_t steps = operands[0][node.get<int64_t>("layout", 0) != 0 ? 1 : 0];
    return std::max(bits_lost_in_sum(summed_terms(node, operands), terms),
                    bits_lost_in_sum(steps, Terms::Repeated));
  }
  if (const int64_t count = terms_in_turn(node, operands, terms, is_other_runtime); count > 0)
    return bits_lost_in_sum(count, terms);
  // A coordinate spends its leading bits on the pixel, and has only the rest for the weights.
  if (is_resampling(node)) {
    const Shape& image = operands.at(is_coordinate(node, node.inputs[0]) ? 1 : 0);
    if (!image.empty()) {
      const int64_t side = *std::max_element(image.end() - (image.size() > 3 ? 2 : 1), image.end());
      return 1 + std::min<int>(std::bit_width(static_cast<uint64_t>(side)), 12);
    }
  }
  return is_approximated(node) ? 2 : 0;
}

/// Attention that projects, shifts or rotates its queries and keys, and stores those in between;
/// or a product that dequantises its weights into the type of its input.
bool stores_inner_operands(const model::Node& node) {
  if (is_one_of(node, {"com.microsoft.GroupQueryAttention"}))
    return node.get<int64_t>("do_rotary", 0) != 0 || node.has_input(14);
  return is_one_of(node, {"com.microsoft.Attention", "com.microsoft.MatMulNBits"}) ||
         (is_one_of(node, {"com.microsoft.MultiHeadAttention"}) && node.has_input(3));
}

/// Whether the model's author has already chosen which of its parts are halves.
bool is_half_model(const model::Model& model) {
  const model::Graph& graph = model.graph;
  const auto is_half_weight = [&](const std::string& name) {
    const auto weight = graph.initializers.find(name);
    return weight != graph.initializers.end() && is_half(weight->second.dtype());
  };
  int64_t half_products = 0, other_products = 0;
  for (const model::Node* node : model::all_nodes(model)) {
    if (!is_product(*node)) continue;
    // A recurrent layer or attention is several products.
    const int64_t count =
        is_one_of(*node, {"Conv", "Gemm", "MatMul"}) ? 1 : kMostProductsBehindCasts;
    if (std::ranges::any_of(node->inputs, is_half_weight)) {
      ++half_products;
    } else {
      other_products += count;
    }
  }
  const auto is_half_input = [](const model::ValueInfo& x) { return x.dtype && is_half(*x.dtype); };
  return (half_products > 0 || std::ranges::any_of(graph.inputs, is_half_input)) &&
         other_products <= std::max(2 * half_products, kMostProductsBehindCasts);
}

/// Tensor cores truncate their sum after every 16 terms, so its error grows as n and not as √n.
int bits_after_tensor_cores(int64_t terms) {
  return bits_of(DType::F32) - std::bit_width(static_cast<uint64_t>(3 * terms / 16));
}

}  // namespace

RoundingModel::RoundingModel(const model::Model& model, const BuildOptions& options)
    : is_half_model_(is_half_model(model)) {
  const BuildOptions floats = runtime::with_float_precisions(options);
  precision_ = floats.precision;
  for (const model::ValueInfo& input : model.graph.inputs) {
    if (options.fusion && input.dtype == DType::F32) wide_inputs_.insert(input.name);
  }
  const auto pins = runtime::reaching_into_subgraphs(model, floats).node_precisions;
  for (const model::Node* node : model::all_nodes(model)) {
    for (const NodePrecision& pin : pins) {
      if (glob_match(pin.nodes, node->label)) by_label_[node->label] = pin.precision;
    }
  }
  if (!by_label_.empty()) pin_scaled_sums(model.graph);
}

/// An integer product, the Cast of its sums and their scaling are one layer. Only the last has a
/// float to store, so it takes a precision that names either of the others.
void RoundingModel::pin_scaled_sums(const model::Graph& graph) {
  for (const model::Node& scaling : graph.nodes) {
    if (scaling.op_type != "Mul") continue;
    for (const std::string& factor : scaling.inputs) {
      const model::Node* cast = producer_of(graph, factor);
      if (!cast || cast->op_type != "Cast" || !cast->has_input(0)) continue;
      const model::Node* sums = producer_of(graph, cast->inputs[0]);
      if (!sums || !is_one_of(*sums, {"ConvInteger", "MatMulInteger"})) continue;
      for (const model::Node* named : {sums, cast}) {
        if (const auto pin = by_label_.find(named->label); pin != by_label_.end())
          by_label_.emplace(scaling.label, pin->second);
      }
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

DType RoundingModel::promised_storage(const model::Node& node, DType declared,
                                      bool is_sensitive) const {
  const DType allowed = storage(node, declared);
  if (!is_half(allowed) || by_label_.contains(node.label)) return allowed;
  const bool is_fp32_stretch =
      is_half_model_ && !is_other_runtime && declared == DType::F32 && allowed == DType::F16;
  return is_sensitive || is_fp32_stretch ? declared : allowed;
}

bool RoundingModel::narrows_any_to(DType half) const {
  const Precision wanted = half == DType::F16 ? Precision::FP16 : Precision::BF16;
  const auto is_wanted = [&](const auto& pin) { return pin.second == wanted; };
  return is_half(half) && (precision_ == wanted || std::ranges::any_of(by_label_, is_wanted));
}

NodeBits RoundingModel::at(const model::Node& node, const std::vector<Shape>& operands,
                           DType stored, Terms terms) const {
  NodeBits bits{bits_of(stored), bits_of(stored)};
  if (const int lost = bits_lost_inside(node, operands, terms, is_other_runtime); lost > 0)
    bits.inside = bits_of(stored == DType::F64 ? stored : DType::F32) - lost;
  // To round the operands once more is as if they had one bit fewer.
  if (stores_inner_operands(node)) bits.inside = std::min(bits.inside, bits_of(stored) - 1);
  if (stored != DType::F32 || !is_product(node)) return bits;
  const Precision precision = precision_of(node);
  if (precision == Precision::TF32) bits.operands = kTf32Bits;
  if (precision == Precision::FP16X3 || precision == Precision::BF16X3) {
    bits.operands = precision == Precision::FP16X3 ? kTwoFp16Bits : kTwoBf16Bits;
    bits.inside = std::min(bits.inside, bits_after_tensor_cores(summed_terms(node, operands)));
  }
  return bits;
}

double unit_roundoff(DType type) { return is_float(type) ? std::ldexp(1.0, -bits_of(type)) : 0; }

double least_step(DType type) {
  if (!is_float(type)) return 0;
  const double smallest_normal = float_format(type).smallest_normal;
  return type == DType::F16 ? 2 * unit_roundoff(type) * smallest_normal : smallest_normal;
}

}  // namespace plumb::accuracy
