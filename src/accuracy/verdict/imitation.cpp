#include "accuracy/verdict/imitation.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "accuracy/verdict/compare.h"
#include "accuracy/verdict/nodes.h"
#include "core/half.h"

namespace plumb::accuracy {
namespace {

constexpr int kFloat64Bits = 53;
/// fp32 adds and multiplies whole numbers under this without rounding.
constexpr double kLargestExactWhole = 1 << 24;
constexpr int64_t kLeastRepeatedTerms = 64;
/// Tensor cores cut each product of float8 off 14 bits below its sum, for a few hundred terms in a
/// row.
constexpr int kFloat8SumBits = 9;

/// In units in the last place, the width of the noise that is added before rounding.
double noise_width(const Draw& draw) { return draw.is_coarse ? 4 : 1; }

/// Uniform in [-0.5, 0.5), and the same for the same key.
double noise_of(uint64_t key) {
  key = (key ^ (key >> 31)) * 0x9E3779B97F4A7C15;
  key = (key ^ (key >> 29)) * 0xD6E8FEB86659FD93;
  return static_cast<double>(static_cast<int64_t>(key ^ (key >> 32))) * 0x1p-64;
}

/// The values of a format with `bits` of significand and the range of float64.
class Significands {
 public:
  explicit Significands(int bits) : dropped_(kFloat64Bits - bits), unit_(uint64_t{1} << dropped_) {}

  double nearest(double value) const {
    return dropped_ == 0 ? value : std::bit_cast<double>(nearest(std::bit_cast<uint64_t>(value)));
  }

  /// Equal values round alike, as in any engine, and a value that the format holds stays as it is.
  double at_random(double value, double width, uint64_t seed) const {
    if (dropped_ == 0) return value;
    const auto word = std::bit_cast<uint64_t>(value);
    const uint64_t near = nearest(word);
    // The allowance keeps the error made inside a node from being rounded anew by each reader.
    if (std::max(word, near) - std::min(word, near) <= unit_ / 64) return value;
    const auto shift =
        static_cast<int64_t>(noise_of(near + seed) * width * static_cast<double>(unit_));
    const double result = std::bit_cast<double>(nearest(word + static_cast<uint64_t>(shift)));
    return std::isfinite(result) ? result : value;
  }

 private:
  uint64_t nearest(uint64_t word) const {
    return (word + (unit_ - 1) / 2 + ((word >> dropped_) & 1)) & ~(unit_ - 1);
  }

  int dropped_;
  uint64_t unit_;
};

/// What happens to each element of one operand or result.
struct ElementRounding {
  int stored_bits = kFloat64Bits;
  int inside_bits = kFloat64Bits;
  bool whole_numbers_are_exact = false;

  bool rounds_inside(double value) const {
    return inside_bits < kFloat64Bits &&
           !(whole_numbers_are_exact && std::abs(value) < kLargestExactWhole &&
             value == static_cast<double>(static_cast<int64_t>(value)));
  }

  void to_nearest(std::span<double> values) const {
    const Significands stored(stored_bits), inside(std::min(stored_bits, inside_bits));
    for (double& value : values) {
      if (std::isfinite(value)) value = (rounds_inside(value) ? inside : stored).nearest(value);
    }
  }

  /// Errors inside a node differ even between equal values, so that a norm of a constant sees some.
  void at_random(std::span<double> values, const Draw& draw, uint64_t seed) const {
    const Significands stored(stored_bits);
    const double width = noise_width(draw), inside = std::ldexp(1.5 * draw.gain(), -inside_bits);
    uint64_t position = seed;
    for (double& value : values) {
      ++position;
      if (value == 0 || !std::isfinite(value)) continue;
      const double factor = rounds_inside(value) ? 1 + inside * noise_of(position) : 1;
      const double moved = stored.at_random(value, width, seed) * factor;
      // A probability or a cosine that passed 1 would make NaNs of what follows.
      value = std::abs(value) <= 1 && std::abs(moved) > 1 ? std::copysign(1.0, value) : moved;
    }
  }
};

/// Keeps each value's sign, since a logarithm or a root may follow.
void add_absolute_noise(std::span<double> values, double width, double below, uint64_t seed) {
  for (double& value : values) {
    if (value == 0 || !(std::abs(value) < below)) continue;
    const double noise = width * noise_of(std::bit_cast<uint64_t>(value) + seed);
    value = std::copysign(value + noise, value);
  }
}

int inside_bits_at(const reference::RoundingSite& site, const NodeBits& bits, const Draw& draw) {
  if (site.is_result || site.tensor == site.node.inputs[0]) return bits.inside;
  // What an interpolation loses is measured on its image; its coordinates are read as they are.
  if (is_coordinate(site.node, site.tensor)) return kFloat64Bits;
  // A product that is split rounds its partial sums, which gives its smallest results an absolute
  // error even if its operands are exact.
  return draw.is_coarse && is_product(site.node) ? std::min(bits.inside, bits.operands)
                                                 : bits.inside;
}

/// Whether rounding to this many bits would leave the values as they are.
bool are_exact(const Tensor& values, int bits) {
  const Significands format(bits);
  const Tensor sample = sample_of(values, kSurveySampleSize).to(DType::F64);
  return std::ranges::all_of(sample.values<double>(),
                             [&](double value) { return format.nearest(value) == value; });
}

bool repeats_values(const Tensor& sample) {
  if (!sample.defined()) return false;
  std::vector<float> values;
  for (const double value : sample.values<double>()) {
    if (std::abs(value) > 0 && std::abs(value) < 1e38) values.push_back(static_cast<float>(value));
  }
  if (std::ssize(values) < kLeastRepeatedTerms) return false;
  std::sort(values.begin(), values.end());
  return 2 * (std::unique(values.begin(), values.end()) - values.begin()) <= std::ssize(values);
}

bool adds_repeated_terms(const model::Graph& graph, const Survey& survey, const model::Node& node) {
  const auto repeats = [&](size_t k) {
    return node.has_input(k) && repeats_values(sample_of(graph, survey, node.inputs[k]));
  };
  if (is_product(node)) return repeats(0) && repeats(1);
  if (is_accumulating_scatter(node)) return repeats(2);
  return (is_norm(node) || is_reduction(node) || is_one_of(node, {"Mean", "Sum"})) && repeats(0);
}

bool is_dequantized_float8(const model::Graph& graph, const Survey& survey,
                           const std::string& tensor) {
  const model::Node* node = producer_of(graph, tensor);
  if (node == nullptr) return false;
  if (keeps_elements(*node) || is_one_of(*node, {"Expand", "Pad", "Slice", "Split", "Transpose"}))
    return is_dequantized_float8(graph, survey, node->inputs[0]);
  if (!node->op_type.ends_with("DequantizeLinear")) return false;
  const DType codes = declared_type(graph, survey, node->inputs[0]);
  return codes == DType::F8E4M3FN || codes == DType::F8E5M2;
}

bool multiplies_float8(const model::Graph& graph, const Survey& survey, const model::Node& node) {
  return is_one_of(node, {"Conv", "Einsum", "Gemm", "MatMul"}) && node.has_input(1) &&
         is_dequantized_float8(graph, survey, node.inputs[0]) &&
         is_dequantized_float8(graph, survey, node.inputs[1]);
}

/// Whether a small result is what is left of a value near 1, and so errs as much as a 1 does: the
/// logarithm of a sum of exponentials, or the share of 1 - z that a gate z lets in.
bool works_near_one(const model::Node& node) {
  return is_one_of(node, {"GRU", "LogSoftmax", "ReduceLogSumExp", "SoftmaxCrossEntropyLoss"});
}

/// Whether the node subtracts two tensors that are equal throughout.
bool cancels_wholly(const model::Graph& graph, const Survey& survey, const model::Node& node) {
  if (!is_one_of(node, {"Add", "Sub"}) || !node.has_input(1) || !node.has_output(0) ||
      node.inputs[0] == node.inputs[1])
    return false;
  const auto result = survey.find(node.outputs[0]);
  if (result == survey.end() || !is_float(result->second.declared)) return false;
  const Tensor terms = sample_of(graph, survey, node.inputs[0]);
  return terms.defined() && result->second.largest < unit_roundoff(result->second.declared) *
                                                         largest_magnitude(terms, HUGE_VAL);
}

}  // namespace

double Draw::gain() const { return number == 0 ? 1 : std::hypot(noise_width(*this), 1.0); }

Imitation::Imitation(const model::Model& model, const Survey& survey, RoundingModel rounding)
    : rounding_(std::move(rounding)), sensitive_(find_sensitive_values(model, survey, rounding_)) {
  for (const model::Node& node : model.graph.nodes) {
    if (adds_repeated_terms(model.graph, survey, node)) sums_of_repeated_terms_.insert(node.label);
    if (multiplies_float8(model.graph, survey, node)) float8_products_.insert(node.label);
    if (cancels_wholly(model.graph, survey, node)) cancellations_.insert(node.label);
  }
  for (const auto& [name, facts] : survey) largest_[name] = facts.largest;
  for (const auto& [name, facts] : survey) constants_.insert(name);
  for (const auto& [name, tensor] : model.graph.initializers) constants_.insert(name);
  for (const std::string& name : tensors_from_inputs(model.graph)) constants_.erase(name);
}

DType Imitation::operand_type(const model::Node& node, const std::string& operand,
                              DType declared) const {
  return rounding_.promised_storage(
      node, declared,
      sensitive_.readers.contains(node.label) && sensitive_.tensors.contains(operand));
}

/// A constant that a rewrite may merge with another. It is then rounded, even if it was exact.
bool Imitation::may_be_folded(const reference::RoundingSite& site) const {
  return !site.is_result && constants_.contains(site.tensor) &&
         !sensitive_.as_written.contains(site.node.label) &&
         (is_product(site.node) || is_norm(site.node) ||
          is_one_of(site.node, {"Add", "Div", "Mul", "Sub"}));
}

/// Equal terms round alike in a draw, and leave nothing. But an engine may have stored one of them
/// and kept the other in a register.
bool Imitation::may_be_rounded_alone(const reference::RoundingSite& site) const {
  return !site.is_result && cancellations_.contains(site.node.label) &&
         !sensitive_.as_written.contains(site.node.label);
}

double Imitation::absolute_step(const reference::RoundingSite& site, DType stored) const {
  double step = least_step(stored);
  // The underflow of a whole tensor is a fault, and so is not imitated.
  if (const auto largest = largest_.find(site.tensor); largest != largest_.end())
    step = std::min(step, unit_roundoff(stored) * largest->second);
  // GELU is x times 1 + erf, and that sum may be stored.
  if (site.is_result && site.node.op_type.ends_with("Gelu"))
    step = std::max(step, unit_roundoff(stored));
  const bool has_absolute_error =
      site.is_result && stored != DType::F64 && has_flat_tail(site.node);
  return has_absolute_error ? std::max(step, 4 * unit_roundoff(DType::F32)) : step;
}

Tensor Imitation::round(const reference::RoundingSite& site, const Tensor& values,
                        const Draw& draw) const {
  const model::Node& node = site.node;
  const DType stored = site.is_result
                           ? rounding_.promised_storage(node, site.declared,
                                                        sensitive_.tensors.contains(site.tensor))
                           : operand_type(node, site.tensor, site.declared);
  NodeBits bits =
      rounding_.at(node, site.operands, stored,
                   sums_of_repeated_terms_.contains(node.label) ? Terms::Repeated : Terms::Varied);
  if (float8_products_.contains(node.label)) bits.inside = std::min(bits.inside, kFloat8SumBits);
  ElementRounding rounding{site.is_result ? bits.result : bits.operands,
                           inside_bits_at(site, bits, draw),
                           only_adds_and_multiplies(node) || is_approximated(node)};
  if (draw.number > 0 &&
      (may_be_rounded_alone(site) ||
       (may_be_folded(site) && (draw.is_coarse || are_exact(values, bits.operands))))) {
    rounding.inside_bits = std::min(bits.inside, bits.operands);
    rounding.whole_numbers_are_exact = false;
  }
  const int held = float_format(values.dtype()).significand_bits;
  const bool moves_inside = rounding.inside_bits <= std::min(held, kFloat64Bits - 1);
  if (rounding.stored_bits >= held && !moves_inside) return values;

  Tensor result = values.dtype() == DType::F64 ? values.clone() : values.to(DType::F64);
  if (draw.number == 0) {
    rounding.to_nearest(result.values<double>());
    return result;
  }
  // All readers of a tensor round it alike, so that it still equals its own maximum. Two nodes that
  // compute the same value need not, since one of them may be fused.
  const uint64_t seed = std::hash<std::string>()(site.tensor) * (2 * draw.number + 1);
  rounding.at_random(result.values<double>(), draw, seed);
  if (site.is_result && stored != DType::F64 && works_near_one(node)) {
    add_absolute_noise(result.values<double>(), draw.gain() * 4 * unit_roundoff(DType::F32), 1,
                       seed);
  }
  if (draw.is_coarse) {
    // On a value far above the step, the noise would only spoil an exact one.
    const double width = draw.gain() * absolute_step(site, stored);
    add_absolute_noise(result.values<double>(), width, 512 * width, seed);
  }
  return result;
}

}  // namespace plumb::accuracy
