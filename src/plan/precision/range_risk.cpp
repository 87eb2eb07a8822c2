#include "plan/precision/range_risk.h"

#include <algorithm>
#include <cmath>

#include "core/file.h"
#include "core/half.h"
#include "core/parallel.h"
#include "plan/coordinates.h"
#include "plan/products.h"

namespace plumb::plan {
namespace {

using ir::ScalarOp;

constexpr int kDivisorDepth = 4;
constexpr int kMaskDepth = 3;
constexpr int kCorrectionDepth = 6;

template <class T>
double largest_finite(std::span<const T> values) {
  T largest = 0;
  for (const T value : values) {
    const T magnitude = std::abs(value);
    if (magnitude > largest && std::isfinite(magnitude)) largest = magnitude;
  }
  return largest;
}

Risk constant_risk(const ir::Constant& constant, bool narrow_range) {
  if (!narrow_range && constant.count() > ir::Constant::kSmall) return Risk::None;
  const Tensor exact = constant.exact();
  if (exact.dtype() == DType::F16) return Risk::None;
  const Tensor wide = exact.dtype() == DType::F64 ? exact : exact.to(DType::F32);
  const double largest = wide.dtype() == DType::F64 ? largest_finite(wide.values<double>())
                                                    : largest_finite(wide.values<float>());
  evict(exact.owner(), exact.data(), exact.byte_count());
  const FloatFormat half = float_format(narrow_range ? DType::F16 : DType::BF16);
  if (largest > half.largest) return Risk::Huge;
  return largest > 0 && largest < half.smallest_normal ? Risk::Tiny : Risk::None;
}

bool is_bounded(ScalarOp op) {
  return op == ScalarOp::Sin || op == ScalarOp::Cos || op == ScalarOp::Tanh ||
         op == ScalarOp::Sigmoid || op == ScalarOp::Erf || op == ScalarOp::Sign;
}

bool applies(const ir::Node& node, std::initializer_list<ScalarOp> ops) {
  const auto* apply = node.as<ir::Elementwise>();
  return apply && std::ranges::count(ops, apply->op) > 0;
}

/// Whether the value is a product's sums of codes, perhaps corrected for zero points. The tiny
/// scale that they are multiplied by only brings them back to the size of a layer's outputs.
bool is_sum_of_codes(const ir::Value* value, int depth = kCorrectionDepth) {
  const ir::Node& node = *value->producer;
  if (is_product(node)) return fixed_operands(node).has_value();
  const bool corrects =
      node.is<ir::Cast>() || is_view(node) ||
      (is_integer(value->dtype()) && applies(node, {ScalarOp::Add, ScalarOp::Sub}));
  return corrects && depth > 0 && std::ranges::any_of(node.inputs, [&](const ir::Value* operand) {
           return is_sum_of_codes(operand, depth - 1);
         });
}

/// A rectifier's square is an activation, which every layer of a network may have.
bool is_power(const ir::Node& node) {
  const ir::Value* base = node.inputs[0];
  if (applies(*base->producer, {ScalarOp::Relu})) return false;
  if (applies(node, {ScalarOp::Pow})) {
    const ir::Constant* exponent = node.inputs[1]->constant();
    const double power = exponent ? exponent->splat().value_or(2) : 2;
    return power < 0 || power > 1;
  }
  if (!applies(node, {ScalarOp::Mul})) return false;
  const auto unsigned_of = [](const ir::Value* x) {
    return applies(*x->producer, {ScalarOp::Abs}) ? x->producer->inputs[0] : x;
  };
  return unsigned_of(base) == unsigned_of(node.inputs[1]);
}

/// Whether the node takes the largest of some scores, as a softmax does, that a mask may be part
/// of.
bool reads_masked_scores(const ir::Node& node) {
  const auto* reduce = node.as<ir::Reduce>();
  if (!reduce || reduce->kind != ir::ReduceKind::Max) return false;
  const ir::Value* scores = node.inputs[0];
  const auto shifts = [](const ir::Node* user) { return applies(*user, {ScalarOp::Sub}); };
  if (std::ranges::none_of(scores->users, shifts)) return false;
  const ir::Node& last = producer_behind_views(*scores);
  const auto is_bias = [](const ir::Value* x) {
    return x->constant() && (x->rank() == 0 || x->count() == x->dims().back());
  };
  return applies(last, {ScalarOp::Select, ScalarOp::Max}) ||
         (applies(last, {ScalarOp::Add, ScalarOp::Sub}) &&
          std::ranges::none_of(last.inputs, is_bias));
}

}  // namespace

Risks::Risks(const ir::Graph& graph, bool narrow_range, const Surroundings& surroundings)
    : graph_(graph), narrow_range_(narrow_range), risks_(graph.value_count()) {
  for (size_t k = 0; k < surroundings.parameters.size(); ++k)
    raise(graph.parameters()[k], surroundings.parameters[k]);
  read_constants();
  look_forwards();
  look_backwards();
}

Risk Risks::of_operands(const ir::Node& product) const {
  // Attention's fourth operand, the bias, is always fp32.
  Risk risk = Risk::None;
  for (size_t k = 0; k < std::min<size_t>(product.inputs.size(), 3); ++k)
    risk = std::max(risk, of(product.inputs[k]));
  return risk >= Risk::Power ? risk : Risk::None;
}

Surroundings Risks::around(const ir::Node& node) const {
  // An If keeps its condition to itself, and a Loop adds the iteration's number.
  Surroundings surroundings{std::vector(node.is<ir::Loop>() ? 1 : 0, Risk::None)};
  for (size_t k = node.is<ir::If>() ? 1 : 0; k < node.inputs.size(); ++k)
    surroundings.parameters.push_back(of(node.inputs[k]));
  return surroundings;
}

void Risks::raise(const ir::Value* value, Risk risk) {
  if (is_float(value->dtype())) risks_[value->id] = std::max(of(value), risk);
}

void Risks::read_constants() {
  std::vector<const ir::Value*> constants;
  for (const ir::Node& node : graph_.nodes()) {
    if (node.is<ir::Literal>() && is_float(node.output()->dtype()))
      constants.push_back(node.output());
  }
  parallel_jobs(std::ssize(constants), [&](int64_t k) {
    risks_[constants[k]->id] = constant_risk(*constants[k]->constant(), narrow_range_);
  });
}

void Risks::look_forwards() {
  for (const ir::Node& node : graph_.nodes()) {
    for (const auto& region : node.regions) {
      const Risks inside(*region, narrow_range_, around(node));
      for (size_t k = 0; k < node.outputs.size(); ++k)
        raise(node.outputs[k], inside.of(region->results()[k]));
    }
    if (!node.inputs.empty() && !node.outputs.empty() && is_float(node.output()->dtype()))
      raise(node.output(), of_result(node));
  }
}

void Risks::look_backwards() {
  std::vector<const ir::Value*> scores, divisors;
  for (const ir::Node& node : graph_.nodes()) {
    if (reads_masked_scores(node)) scores.push_back(node.inputs[0]);
    if (applies(node, {ScalarOp::Div, ScalarOp::Rsqrt})) divisors.push_back(node.inputs.back());
    // A sum that waits for its count.
    if (applies(node, {ScalarOp::Div}) && is_product(*node.inputs[0]->producer) &&
        !node.inputs[1]->constant())
      raise(node.inputs[0], Risk::Magnitude);
  }
  mark_behind(std::move(scores), Risk::Masked, kMaskDepth);
  mark_behind(std::move(divisors), Risk::Divisor, kDivisorDepth);
}

/// Marks the values, and what leads to them through at most `depth` steps of arithmetic.
void Risks::mark_behind(std::vector<const ir::Value*> values, Risk risk, int depth) {
  std::vector<bool> reached(values.empty() ? 0 : graph_.value_count());
  for (; depth >= 0; --depth) {
    std::vector<const ir::Value*> further;
    while (!values.empty()) {
      const ir::Value* value = values.back();
      values.pop_back();
      if (!is_float(value->dtype()) || reached[value->id]) continue;
      reached[value->id] = true;
      raise(value, risk);
      const ir::Node& node = *value->producer;
      if (is_view(node)) {
        values.insert(values.end(), node.inputs.begin(), node.inputs.end());
      } else if (node.is<ir::Elementwise>()) {
        further.insert(further.end(), node.inputs.begin(), node.inputs.end());
      }
    }
    values = std::move(further);
  }
}

/// Huge if any operand is; otherwise the risk that all that are not constants share.
Risk Risks::inherited(const ir::Node& node, bool constants_count) const {
  std::optional<Risk> shared;
  for (const ir::Value* operand : node.inputs) {
    if (!is_float(operand->dtype())) continue;
    if (of(operand) == Risk::Huge && (constants_count || !operand->constant())) return Risk::Huge;
    if (!operand->constant()) shared = std::min(shared.value_or(Risk::Huge), of(operand));
  }
  return shared.value_or(Risk::None);
}

Risk Risks::of_elementwise(const ir::Node& node, ScalarOp op) const {
  if (is_bounded(op)) return Risk::None;
  if (op == ScalarOp::Exp) return Risk::Power;
  const bool clamps = op == ScalarOp::Min || op == ScalarOp::Max;
  const Risk risk = inherited(node, !clamps);
  if (is_power(node)) return std::max(risk, Risk::Power);
  const bool divides = op == ScalarOp::Div && !node.inputs[1]->constant();
  const bool tames =
      divides || applies(node, {ScalarOp::Sqrt, ScalarOp::Rsqrt, ScalarOp::Log, ScalarOp::Pow});
  if (tames && risk == Risk::Power) return Risk::Magnitude;
  const bool inverts = op == ScalarOp::Rsqrt || (divides && node.inputs[0]->constant());
  const auto shrinks = [&](int k) {
    return of(node.inputs[k]) == Risk::Tiny && !is_sum_of_codes(node.inputs[1 - k]);
  };
  const bool stretches =
      op == ScalarOp::Mul && (node.inputs[0] == node.inputs[1] || shrinks(0) || shrinks(1));
  return inverts || stretches || op == ScalarOp::Pow ? std::max(risk, Risk::Magnitude) : risk;
}

Risk Risks::of_result(const ir::Node& node) const {
  if (const auto* apply = node.as<ir::Elementwise>()) return of_elementwise(node, apply->op);
  const ir::Value* first = node.inputs[0];
  if (is_product(node)) return of_operands(node) == Risk::None ? Risk::None : Risk::Magnitude;
  if (node.is<ir::Attention>() || node.is<ir::Recurrent>() || ir::has_effects(node.op) ||
      !node.regions.empty()) {
    return Risk::None;
  }
  if (const auto* reduce = node.as<ir::Reduce>())
    return ir::gives_extreme(reduce->kind) ? of(first) : std::max(of(first), Risk::Magnitude);
  // Rounding before a sort would make ties that the data does not have.
  if (node.is<ir::Scan>() || node.is<ir::TopK>()) return std::max(of(first), Risk::Magnitude);
  if (node.is<ir::RoiAlign>()) return of(first);
  return node.inputs.size() == 1 || node.is<ir::Gather>() ? of(first) : inherited(node);
}

std::string_view describe(Risk risk) {
  switch (risk) {
    case Risk::None: return "no risk";
    case Risk::Magnitude: return "a sum or a reciprocal";
    case Risk::Masked: return "a score with a mask";
    case Risk::Divisor: return "a divisor";
    case Risk::Power: return "a square or an exponential";
    case Risk::Tiny: return "a constant below fp16's normal range";
    case Risk::Huge: return "made from a constant beyond fp16's range";
  }
  return {};
}

}  // namespace plumb::plan
