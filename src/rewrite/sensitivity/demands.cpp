#include "rewrite/sensitivity/demands.h"

#include <algorithm>
#include <cmath>

#include "rewrite/affine.h"
#include "rewrite/coordinates.h"
#include "rewrite/quantized.h"

namespace plumb::rewrite {
namespace {

using ir::Sensitivity;

/// Activations are short formulas, and the parts of a spectrum are a few views from the transform.
constexpr int kFormulaDepth = 6;
/// Softplus goes over to x at 20, where the two differ by 2e-9.
constexpr double kSeamTolerance = 1e-6;
/// A comparison with a mask's fill asks whether a value is masked, which no rounding changes.
constexpr double kLeastFill = 1e30;

/// Fourier transforms take frames of at least this many samples, and learned filters are shorter.
constexpr int64_t kShortestFrame = 64;
/// Beside a term of this size, what underflows in fp16 is lost in rounding anyway.
constexpr double kLeastGuard = 1e-3;

struct Assumption {
  const Value* variable = nullptr;
  double value = 0;
};

/// The one value of all elements, if constants and the assumption decide it.
std::optional<double> value_if(const Value* value, Assumption given, int depth = kFormulaDepth) {
  if (value == given.variable) return given.value;
  if (value->constant()) return splat(value);
  const Node& node = *value->producer;
  if (depth == 0 || !is_float(value->dtype())) return std::nullopt;
  if (node.is<ir::Cast>()) return value_if(node.inputs[0], given, depth - 1);
  // A view of the variable shows other elements than the one that is compared.
  if (is_view(node)) return value_if(node.inputs[0], {}, depth - 1);
  if (!node.is<ir::Elementwise>()) return std::nullopt;
  std::vector<Tensor> operands;
  for (const Value* input : node.inputs) {
    const auto known = value_if(input, given, depth - 1);
    if (known == 0 && applied(ScalarOp::Mul, value)) return 0;
    if (known) operands.push_back(Tensor::scalar(*known));
  }
  if (operands.size() < node.inputs.size()) return std::nullopt;
  return ir::evaluate(node.op, operands, {DType::F64, {}}).values<double>()[0];
}

/// Whether both branches of the reader give one value where the comparison turns, as in LeakyRelu.
bool joins_without_a_step(const Node& comparison, const Node& reader) {
  if (!applied(ScalarOp::Select, reader.output()) || reader.inputs[0] != comparison.output())
    return false;
  if (std::ranges::is_permutation(comparison.inputs, std::span(reader.inputs).subspan(1)))
    return true;
  return std::ranges::any_of(either_order(comparison), [&](const Pair& sides) {
    const auto edge = value_if(sides.second, {});
    if (!edge) return false;
    const auto chosen = value_if(reader.inputs[1], {sides.first, *edge});
    const auto other = value_if(reader.inputs[2], {sides.first, *edge});
    return chosen && other &&
           std::abs(*chosen - *other) <=
               kSeamTolerance * std::min(std::abs(*chosen), std::abs(*other));
  });
}

/// Whether the comparison only keeps dynamic quantisation from dividing by a range of 0. A tensor
/// of zeros has the same codes at any scale.
bool guards_a_range(const Node& comparison) {
  const Value* range = comparison.inputs[1];
  const Nodes& readers = comparison.output()->users;
  if (splat(comparison.inputs[0]) != 0 || range->count() != 1 || readers.size() != 1 ||
      !applied(ScalarOp::Select, readers[0]->output()) || readers[0]->inputs[1] != range)
    return false;
  const Nodes& scales = readers[0]->output()->users;
  const auto is_its_scale = [&](const Node* user) {
    return user->is<ir::Quantize>() && user->inputs.back() == scales[0]->output();
  };
  return scales.size() == 1 && applied(ScalarOp::Div, scales[0]->output()) &&
         scales[0]->sources == comparison.sources &&
         std::ranges::any_of(scales[0]->output()->users, is_its_scale);
}

bool comparison_jumps(const Node& node) {
  if (guards_a_range(node)) return false;
  const auto is_fill = [](const Value* x) { return std::abs(splat(x).value_or(0)) >= kLeastFill; };
  if (std::ranges::any_of(node.inputs, is_fill)) return false;
  const Nodes& readers = node.output()->users;
  const auto is_smooth = [&](const Node* reader) {
    return !reader->outputs.empty() && joins_without_a_step(node, *reader);
  };
  return readers.empty() || !std::ranges::all_of(readers, is_smooth);
}

Sensitivity demand_of(const Node& node, ScalarOp op) {
  switch (op) {
    case ScalarOp::Floor:
    case ScalarOp::Ceil:
    case ScalarOp::Round:
    case ScalarOp::Sign:
    case ScalarOp::Rem:
    case ScalarOp::Mod: return Sensitivity::Jump;
    case ScalarOp::Equal:
    case ScalarOp::Less:
    case ScalarOp::LessEqual:
      return is_float(node.inputs[0]->dtype()) && comparison_jumps(node) ? Sensitivity::Jump
                                                                         : Sensitivity::None;
    case ScalarOp::Sin:
    case ScalarOp::Cos:
    case ScalarOp::Tan: return Sensitivity::Angle;
    case ScalarOp::Log: return Sensitivity::Logarithm;
    default: return Sensitivity::None;
  }
}

bool may_follow_a_product(const Node& node) {
  constexpr size_t kMostVisited = 64;
  std::vector<const Node*> visited{&node};
  for (size_t k = 0; k < visited.size(); ++k) {
    if (is_matrix_work(*visited[k]) || k == kMostVisited) return true;
    for (const Value* input : visited[k]->inputs) visited.push_back(input->producer);
  }
  return false;
}

/// Any other operator that makes a position, an integer or a truth value out of floats jumps.
Sensitivity demand_of(const Node& node) {
  if (const auto* apply = node.as<ir::Elementwise>()) return demand_of(node, apply->op);
  // A layer's rounding moves values between neighbouring codes anyway, at no more cost than
  // quantising has.
  if (node.is<ir::Quantize>() && bit_size(node.output()->dtype()) <= 8 &&
      may_follow_a_product(node))
    return Sensitivity::None;
  const auto is_discrete = [](const Value* result) { return !is_float(result->dtype()); };
  return node.regions.empty() && std::ranges::any_of(node.outputs, is_discrete) ? Sensitivity::Jump
                                                                                : Sensitivity::None;
}

Value* base_of_square(const Value* value) {
  if (const auto guard = shift_step(value)) value = guard->x;
  const bool square = (applied(ScalarOp::Mul, value) && operand(value, 0) == operand(value, 1)) ||
                      (applied(ScalarOp::Pow, value) && value_if(operand(value, 1), {}) == 2);
  return square ? operand(value) : nullptr;
}

/// The real and imaginary parts, if the node is re² + im².
Values parts_of_power(const Node& node) {
  const auto* sum = node.as<ir::Reduce>();
  const bool adds_pairs = sum && sum->kind == ir::ReduceKind::Sum &&
                          product(permuted(node.inputs[0]->dims(), sum->axes)) == 2;
  if (!adds_pairs && !applied(ScalarOp::Add, node.output())) return {};
  Values parts(node.inputs.size());
  std::ranges::transform(node.inputs, parts.begin(), base_of_square);
  return std::ranges::count(parts, nullptr) == 0 ? parts : Values{};
}

/// Exporters write a Fourier transform as a convolution or a product with its basis.
void find_transforms(Value* part, std::vector<Demand>& demands, int depth = kFormulaDepth) {
  const Node& node = *part->producer;
  if (is_matrix_work(node)) {
    demands.push_back({part, Sensitivity::Transform});
  } else if (const auto scale = depth > 0 ? scale_step(part) : std::nullopt) {
    find_transforms(scale->x, demands, depth - 1);
  } else if (depth > 0 && (moves_elements(node) || node.is<ir::Cast>() ||
                           applied(ScalarOp::Neg, part) || applied(ScalarOp::Abs, part))) {
    for (Value* input : node.inputs) find_transforms(input, demands, depth - 1);
  }
}

/// x, if the value is |x| or x², perhaps scaled, guarded or under a root.
Value* base_of_magnitude(const Value* value, int depth = kFormulaDepth) {
  if (Value* base = applied(ScalarOp::Abs, value) ? operand(value) : base_of_square(value))
    return base;
  const Node& node = *value->producer;
  const auto varies = [](const Value* x) { return !x->constant(); };
  const bool continues = node.is<ir::Elementwise>() || is_view(node);
  if (depth == 0 || !continues || hides_underflow(node) ||
      std::ranges::count_if(node.inputs, varies) != 1)
    return nullptr;
  return base_of_magnitude(*std::ranges::find_if(node.inputs, varies), depth - 1);
}

/// Long filters that take one signal apart, or put one together: an STFT or its inverse.
bool is_filter_bank(const Node& node) {
  const auto* analysis = node.as<ir::Conv>();
  const auto* synthesis = node.as<ir::ConvTranspose>();
  if (!analysis && !synthesis) return false;
  const Shape& kernel = (analysis ? analysis->window : synthesis->window).kernel;
  const Value* signal = analysis ? node.inputs[0] : node.output();
  return signal->dims()[1] == 1 &&
         std::ranges::any_of(kernel, [](int64_t taps) { return taps >= kShortestFrame; });
}

}  // namespace

void add_demands(const Node& node, std::vector<Demand>& demands) {
  if (node.inputs.empty() || node.outputs.empty()) return;
  if (const Sensitivity mark = demand_of(node); mark != Sensitivity::None) {
    for (Value* input : node.inputs) demands.push_back({input, mark});
  }
  // Sums of codes are far beyond fp16's range until they have been scaled.
  if (node.is<ir::Cast>() && !is_float(node.inputs[0]->dtype()) &&
      as_quantized_product(*node.inputs[0]->producer))
    demands.push_back({node.output(), Sensitivity::LayerResult});
  if (node.is<ir::RoiAlign>()) demands.push_back({node.inputs[1], Sensitivity::Jump});
  for (Value* part : parts_of_power(node)) find_transforms(part, demands);
  if (applied(ScalarOp::Log, node.output())) {
    if (Value* base = base_of_magnitude(node.inputs[0])) find_transforms(base, demands);
  }
  if (is_filter_bank(node)) demands.push_back({node.output(), Sensitivity::Transform});
}

bool hides_underflow(const Node& node) {
  if (node.is<ir::Softmax>() || node.is<ir::Norm>()) return true;
  const auto* apply = node.as<ir::Elementwise>();
  if (!apply) return false;
  using enum ScalarOp;
  if (apply->op == Exp || apply->op == Sigmoid || apply->op == Softplus) return true;
  const auto is_guard = [](const Value* x) { return value_if(x, {}).value_or(0) >= kLeastGuard; };
  return (apply->op == Add || apply->op == Max) && std::ranges::any_of(node.inputs, is_guard);
}

}  // namespace plumb::rewrite
