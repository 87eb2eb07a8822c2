#include "plan/range_risk.h"

#include <algorithm>
#include <cmath>

#include "core/file.h"
#include "core/half.h"
#include "core/parallel.h"
#include "plan/coordinates.h"

namespace plumb::plan {
namespace {

using ir::ScalarOp;

/// An outer product of positions and rates gives angles; a longer sum gives something else.
constexpr int64_t kLongestOuterProduct = 4;
constexpr int kDivisorDepth = 4;
constexpr int kCoordinateDepth = 12;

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
  const Tensor wide = exact.dtype() == DType::BF16 ? exact.to(DType::F32) : exact;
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

bool makes_whole_numbers(const ir::Node& node) {
  if (const auto* cast = node.as<ir::Cast>()) return is_integer(cast->to);
  const auto* apply = node.as<ir::Elementwise>();
  return apply && (apply->op == ScalarOp::Floor || apply->op == ScalarOp::Ceil ||
                   apply->op == ScalarOp::Round);
}

class Assessor {
 public:
  explicit Assessor(const ir::Graph& graph)
      : graph_(graph), risks_(graph.value_count()), reached_(graph.value_count()) {}

  void read_constants(bool narrow_range) {
    std::vector<const ir::Value*> constants;
    for (const ir::Node& node : graph_.nodes()) {
      if (node.is<ir::Literal>() && is_float(node.output()->dtype())) {
        constants.push_back(node.output());
      }
    }
    parallel_jobs(std::ssize(constants), [&](int64_t k) {
      risks_[constants[k]->id] = constant_risk(*constants[k]->constant(), narrow_range);
    });
  }

  std::vector<Risk> finish() {
    for (const ir::Node& node : graph_.nodes()) {
      if (node.inputs.empty() || node.outputs.empty()) continue;
      if (is_float(node.output()->dtype())) risks_[node.output()->id] = of_result(node);
    }
    for (const ir::Node& node : graph_.nodes()) {
      const auto* apply = node.as<ir::Elementwise>();
      if (apply && (apply->op == ScalarOp::Div || apply->op == ScalarOp::Rsqrt)) {
        mark_behind(*node.inputs.back(), Risk::Divisor, kDivisorDepth);
      }
      if (makes_whole_numbers(node))
        mark_behind(*node.inputs[0], Risk::Coordinate, kCoordinateDepth);
    }
    return std::move(risks_);
  }

 private:
  Risk of(const ir::Value* value) const { return risks_[value->id]; }

  /// Huge if any operand is; otherwise the risk that all that are not constants share.
  Risk inherited(const ir::Node& node, bool constants_count = true) const {
    std::optional<Risk> shared;
    for (const ir::Value* operand : node.inputs) {
      if (!is_float(operand->dtype())) continue;
      if (of(operand) == Risk::Huge && (constants_count || !operand->constant())) return Risk::Huge;
      if (!operand->constant()) shared = std::min(shared.value_or(Risk::Huge), of(operand));
    }
    return shared.value_or(Risk::None);
  }

  Risk of_elementwise(const ir::Node& node, ScalarOp op) const {
    if (is_bounded(op)) return Risk::None;
    if (op == ScalarOp::Exp) return Risk::Magnitude;
    const bool clamps = op == ScalarOp::Min || op == ScalarOp::Max;
    const Risk risk = inherited(node, !clamps);
    const bool square = op == ScalarOp::Mul && node.inputs[0] == node.inputs[1];
    const bool shrinks = op == ScalarOp::Mul &&
                         (of(node.inputs[0]) == Risk::Tiny || of(node.inputs[1]) == Risk::Tiny);
    return square || shrinks || op == ScalarOp::Pow ? std::max(risk, Risk::Magnitude) : risk;
  }

  Risk of_result(const ir::Node& node) const {
    if (const auto* apply = node.as<ir::Elementwise>()) return of_elementwise(node, apply->op);
    const ir::Value* first = node.inputs[0];
    if (node.is<ir::Cast>() && !is_float(first->dtype())) {
      return byte_size(first->dtype()) > 1 ? Risk::Position : Risk::None;
    }
    if (node.is<ir::MatMul>() || node.is<ir::Conv>()) {
      const bool outer =
          node.is<ir::MatMul>() && first->dims().back().bounds().hi <= kLongestOuterProduct;
      const Risk risk = std::max(of(first), of(node.inputs[1]));
      if (outer && risk == Risk::Position) return risk;
      return widens_products(risk) ? Risk::Magnitude : Risk::None;
    }
    if (node.is<ir::Attention>() || ir::has_effects(node.op) || !node.regions.empty()) {
      return Risk::None;
    }
    if (const auto* reduce = node.as<ir::Reduce>()) {
      const bool selects =
          reduce->kind == ir::ReduceKind::Max || reduce->kind == ir::ReduceKind::Min;
      return selects ? of(first) : std::max(of(first), Risk::Magnitude);
    }
    // Rounding before a sort would make ties that the data does not have.
    if (node.is<ir::Scan>() || node.is<ir::TopK>()) return std::max(of(first), Risk::Magnitude);
    return node.inputs.size() == 1 || node.is<ir::Gather>() ? of(first) : inherited(node);
  }

  /// Marks the value, and the elementwise work and views that lead to it.
  void mark_behind(const ir::Value& value, Risk risk, int depth) {
    if (!is_float(value.dtype()) || reached_[value.id] > depth) return;
    reached_[value.id] = depth + 1;
    risks_[value.id] = std::max(risks_[value.id], risk);
    const ir::Node& node = *value.producer;
    if (depth == 0 || !(node.is<ir::Elementwise>() || is_view(node))) return;
    for (const ir::Value* operand : node.inputs) mark_behind(*operand, risk, depth - 1);
  }

  const ir::Graph& graph_;
  std::vector<Risk> risks_;
  std::vector<int> reached_;  ///< By value: how far behind it mark_behind has gone.
};

}  // namespace

std::string_view describe(Risk risk) {
  switch (risk) {
    case Risk::None: return "no risk";
    case Risk::Magnitude: return "a square, an exponential or a sum";
    case Risk::Divisor: return "a divisor";
    case Risk::Coordinate: return "about to be rounded to a whole number";
    case Risk::Tiny: return "a constant below fp16's normal range";
    case Risk::Position: return "made from integers";
    case Risk::Huge: return "made from a constant beyond fp16's range";
  }
  return {};
}

std::vector<Risk> assess_risks(const ir::Graph& graph, bool narrow_range) {
  Assessor assessor(graph);
  assessor.read_constants(narrow_range);
  return assessor.finish();
}

}  // namespace plumb::plan
