#include "rewrite/sensitivity/origins.h"

#include <algorithm>

#include "rewrite/coordinates.h"
#include "rewrite/quantized.h"
#include "rewrite/sensitivity/sensitivity.h"

namespace plumb::rewrite {
namespace {

/// What a float value is made from. Where values are only moved or chosen, the later one counts.
enum class Origin : uint8_t {
  Constant,
  Flags,       ///< Truth values, as 0 and 1.
  Input,       ///< Floats of which nothing is known.
  Activation,  ///< The output of a layer, whose last digits are noise.
  Spectrum,
  Position,  ///< Integers that have been scaled or shifted.
  Whole,     ///< Integers.
};

bool needs_digits(Origin origin) { return origin >= Origin::Spectrum; }
Origin no_longer_whole(Origin origin) { return std::min(origin, Origin::Position); }

/// bf16 holds every integer up to the first. Past the second, a whole number is a mask's fill.
constexpr double kLargestSmallInteger = 256;
constexpr double kLargestExactInteger = 1 << 24;

/// A table with rows up to this long holds records, such as anchors, and not embeddings.
constexpr int64_t kLongestRecord = 16;

/// A range of integers that an exporter has folded. One value, or two as in a mask, is no range.
bool is_table_of_integers(const Value* value) {
  const auto reads_as_weights = [](const Node* user) {
    return is_matrix_work(*user) || user->is<ir::Transpose>() || user->is<ir::Gather>();
  };
  const int64_t count = value->constant()->count();
  if (count > Constant::kSmall && std::ranges::all_of(value->users, reads_as_weights)) return false;
  const double largest = count > 2 ? largest_whole_number(value).value_or(0) : 0;
  if (largest <= kLargestSmallInteger || largest > kLargestExactInteger) return false;
  const Tensor table = value->constant()->read(DType::F32);
  const auto [least, most] = std::ranges::minmax(table.values<float>());
  return std::ranges::any_of(table.values<float>(),
                             [low = least, high = most](float x) { return low < x && x < high; });
}

/// A small matrix of 0, 1 and -1, as a state's transition is.
bool only_picks_and_adds(const Value* weights) {
  while (is_view(*weights->producer)) weights = operand(weights);
  return largest_whole_number(weights).value_or(2) <= 1;
}

/// Whether the operand has a value of its own for each element of a sample.
bool spans_a_sample(const Value* x, const Value* result) {
  const Dims dims = with_rank(x->dims(), result->rank());
  return dims.empty() || std::equal(dims.begin() + 1, dims.end(), result->dims().begin() + 1);
}

bool is_one_of(ScalarOp op, std::initializer_list<ScalarOp> ops) {
  return std::ranges::count(ops, op) > 0;
}

class Origins {
 public:
  explicit Origins(const Flow& flow) : flow_(flow) {
    while (sweep() && flow.has_loops()) {
    }
  }

  Origin of(const Value* value) const {
    const auto found = origins_.find(value);
    return found == origins_.end() ? Origin::Constant : found->second;
  }

  /// Attention's fourth operand, the bias, is always fp32.
  Origin of_matrices(const Node& node) const {
    return latest(std::span(node.inputs).first(std::min<size_t>(node.inputs.size(), 3)));
  }

 private:
  /// Origins only rise, so that sweeping a loop's body again and again ends.
  bool sweep() {
    bool changed = false;
    for (const Node* node : flow_.nodes()) {
      for (const Value* value : node->outputs) {
        if (!is_float(value->dtype())) continue;
        const auto [known, is_new] = origins_.try_emplace(value, Origin::Constant);
        if (!is_new && value->constant()) continue;
        const Origin origin = derive(*node, value);
        changed |= origin > known->second;
        known->second = std::max(known->second, origin);
      }
    }
    return changed;
  }

  Origin latest(std::span<Value* const> values) const {
    Origin origin = Origin::Constant;
    for (const Value* value : values) origin = std::max(origin, of(value));
    return origin;
  }

  bool has_operand(const Node& node, Origin origin) const {
    return std::ranges::any_of(node.inputs, [&](const Value* x) { return of(x) == origin; });
  }

  Origin derive(const Node& node, const Value* value) const {
    if (value->sensitivity == ir::Sensitivity::Transform) return Origin::Spectrum;
    if (value->constant()) return is_table_of_integers(value) ? Origin::Whole : Origin::Constant;
    if (const auto* apply = node.as<ir::Elementwise>()) return of_elementwise(node, apply->op);
    if (is_matrix_work(node)) return of_product(node);
    if (node.is<ir::Norm>() || node.is<ir::Softmax>() || node.is<ir::Recurrent>())
      return Origin::Activation;
    if (node.is<ir::RoiAlign>())
      return std::max(no_longer_whole(of(node.inputs[0])), Origin::Input);
    const Values& sources = flow_.sources_of(value);
    if (sources.empty()) return Origin::Input;
    if (node.is<ir::Dequantize>())
      return sources[0]->constant() ? Origin::Constant : Origin::Activation;
    if (node.is<ir::Cast>() && !is_float(sources[0]->dtype())) {
      if (as_quantized_product(*sources[0]->producer)) return Origin::Activation;
      if (sources[0]->dtype() == DType::Bool) return Origin::Flags;
      return byte_size(sources[0]->dtype()) > 1 ? Origin::Whole : Origin::Input;
    }
    const Origin origin = latest(sources);
    const bool looks_up = node.is<ir::Gather>() || node.is<ir::Index>();
    if (looks_up && origin == Origin::Constant) {
      const Value* table = node.inputs[0];
      const bool is_embedding =
          table->rank() > 1 && table->dims().back().bounds().hi > kLongestRecord;
      return is_embedding ? Origin::Activation : Origin::Input;
    }
    const bool counts = node.is<ir::Reduce>() || node.is<ir::Scan>() || node.is<ir::Scatter>();
    return counts && origin == Origin::Flags ? Origin::Whole : origin;
  }

  /// Geometry and filtering, as opposed to a network's first layer, however narrow that is.
  bool is_arithmetic(const Node& product) const {
    if (const auto* conv = product.as<ir::Conv>())
      return product.inputs[0]->dims()[1] == conv->groups &&
             product.output()->dims()[1] == conv->groups;
    if (!product.is<ir::MatMul>() || !(sums_few_terms(product) || mixes_points(product)))
      return false;
    return of(product.inputs[1]) != Origin::Constant || only_picks_and_adds(product.inputs[1]);
  }

  Origin of_product(const Node& node) const {
    if (has_operand(node, Origin::Activation)) return Origin::Activation;
    const Origin origin = of_matrices(node);
    if (origin == Origin::Constant) return origin;
    if (!needs_digits(origin)) return is_arithmetic(node) ? Origin::Input : Origin::Activation;
    const bool has_weights = has_operand(node, Origin::Constant) || node.is<ir::Attention>();
    return has_weights && is_layer(node) ? Origin::Activation : no_longer_whole(origin);
  }

  Origin of_elementwise(const Node& node, ScalarOp op) const {
    using enum ScalarOp;
    if (is_one_of(op, {Floor, Ceil, Round})) return Origin::Whole;
    const bool shifts = op == Add || op == Sub;
    Origin origin = Origin::Constant;
    for (const Value* x : node.inputs) {
      // A count that scales or bounds a tensor does not make integers of it.
      const bool scales = !shifts && x->count() == 1 && node.output()->count() != 1;
      origin = std::max(origin, scales && needs_digits(of(x)) ? Origin::Constant : of(x));
    }
    if (!needs_digits(origin) || is_one_of(op, {Select, Min, Max})) return origin;
    // A position plus a layer's offset has the digits of both, but a product may round it.
    if (has_operand(node, Origin::Activation)) return shifts ? Origin::Input : Origin::Activation;
    if (is_one_of(op, {Sin, Cos, Tanh, Sigmoid, Erf, Sign, Log, Log1p})) return Origin::Input;
    if (has_operand(node, Origin::Input)) {
      if (shifts) return no_longer_whole(origin);
      // Labels times a mask are labels. Features times a mask of integers, or an image times
      // interpolation weights, are not.
      const auto is_gated = [&](const Value* x) {
        return of(x) == origin && spans_a_sample(x, node.output());
      };
      const bool gates =
          op == Mul && origin != Origin::Position && std::ranges::any_of(node.inputs, is_gated);
      return gates ? origin : Origin::Input;
    }
    const auto is_whole = [&](const Value* x) {
      return of(x) == Origin::Whole || of(x) == Origin::Flags || largest_whole_number(x);
    };
    const bool stays_whole = (shifts || is_one_of(op, {Mul, Neg, Abs, Relu, Rem, Mod})) &&
                             std::ranges::all_of(node.inputs, is_whole);
    return stays_whole ? origin : no_longer_whole(origin);
  }

  const Flow& flow_;
  std::unordered_map<const Value*, Origin> origins_;
};

/// The constants that such a node reads are data too, however large.
void mark_as_data(Node& node) {
  raise_sensitivity(node, ir::Sensitivity::Data);
  for (const Value* input : node.inputs)
    if (input->constant()) raise_sensitivity(*input->producer, ir::Sensitivity::Data);
}

}  // namespace

void mark_by_origin(const Flow& flow) {
  const Origins origins(flow);
  for (Node* node : flow.nodes()) {
    for (Value* value : node->outputs) {
      if (origins.of(value) == Origin::Input && !node->inputs.empty()) mark_as_data(*node);
      const Origin origin = is_matrix_work(*node)
                                ? std::max(origins.of(value), origins.of_matrices(*node))
                                : origins.of(value);
      if (!needs_digits(origin)) continue;
      const auto mark =
          origin == Origin::Spectrum ? ir::Sensitivity::Signal : ir::Sensitivity::Integers;
      value->sensitivity = std::max(value->sensitivity, mark);
    }
  }
}

}  // namespace plumb::rewrite
