#include "accuracy/explain/experiments.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "accuracy/verdict/compare.h"
#include "accuracy/verdict/nodes.h"
#include "core/fail.h"
#include "core/half.h"
#include "model/edit.h"
#include "reference/array.h"
#include "reference/rows.h"

namespace plumb::accuracy {
namespace {

/// A guess is right if it leaves this share of the error, or less.
constexpr double kExplained = 0.25;
/// In a larger region, the nodes are only tried all together.
constexpr size_t kMostSingleGuesses = 8;

Tensor result_of(const Evidence& evidence, const model::Model& model) {
  return reference::evaluate(model, evidence.region.inputs, evidence.standard.reference_options())
      .at(evidence.tensor);
}

bool explains(const Evidence& evidence, const Tensor& guess) {
  return compare(evidence.got, guess).l2_error < kExplained * evidence.own.l2_error;
}

using Group = std::vector<size_t>;

/// Each node that matches by itself, then all of them.
std::vector<Group> groups_of(const model::Graph& graph, bool (*matches)(const model::Node&)) {
  Group all;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (matches(graph.nodes[i])) all.push_back(i);
  }
  std::vector<Group> groups;
  for (size_t i = 0; i < all.size() && all.size() <= kMostSingleGuesses; ++i)
    groups.push_back({all[i]});
  if (all.size() > 1) groups.push_back(all);
  return groups;
}

Tensor result_with(const Evidence& evidence, const Group& group, const char* attribute,
                   const model::Attribute& value) {
  model::Model changed = evidence.region.model;
  for (const size_t i : group) changed.graph.nodes[i].attributes[attribute] = value;
  return result_of(evidence, changed);
}

/// The t for which from + t · (to - from) is nearest to `target`.
double best_step(const Tensor& from, const Tensor& to, const Tensor& target) {
  double along = 0, length = 0;
  for (int64_t i = 0; i < target.count(); ++i) {
    const double start = reference::reals(from)[i], step = reference::reals(to)[i] - start;
    along += step * (reference::reals(target)[i] - start);
    length += step * step;
  }
  return ratio(along, length);
}

/// By the secant method, which gives up as soon as a step does not help.
std::optional<double> fit_epsilon(const Evidence& evidence, const Group& group, double declared,
                                  const Tensor& exact) {
  const Tensor got = evidence.got.to(DType::F64);
  double previous = declared, current = 2 * declared + 1e-9, error = evidence.own.l2_error;
  Tensor before = exact,
         after = result_with(evidence, group, "epsilon", static_cast<float>(current));
  for (int round = 0; round < 8; ++round) {
    const double next =
        std::max(previous + best_step(before, after, got) * (current - previous), 0.0);
    if (!std::isfinite(next)) break;
    Tensor guess = result_with(evidence, group, "epsilon", static_cast<float>(next));
    const double left = compare(got, guess).l2_error;
    if (!(left < 0.9 * error)) break;
    error = left;
    previous = std::exchange(current, next);
    before = std::exchange(after, std::move(guess));
  }
  return error < kExplained * evidence.own.l2_error ? std::optional(current) : std::nullopt;
}

/// The largest |mean| / deviation among the rows that the norm standardises.
double mean_over_deviation(const model::Node& norm, const Tensor& x) {
  const bool layer = norm.op_type == "LayerNormalization";
  const int64_t groups = norm.op_type == "GroupNormalization" ? norm.get<int64_t>("num_groups") : 0;
  const Tensor grouped =
      groups > 0 ? x.reshaped({x.shape()[0], groups, x.count() / x.shape()[0] / groups}) : x;
  const int first = layer ? reference::wrap_axis(norm.get<int64_t>("axis", -1), x.rank()) : 2;
  const reference::Rows rows(grouped, reference::iota(first, grouped.rank()));
  double worst = 0;
  for (int64_t r = 0; r < rows.count(); ++r) {
    const auto count = static_cast<double>(rows.length());
    const double mean = reference::sum(rows.row(r)) / count;
    double variance = norm.get<float>("epsilon", 1e-5F);
    for (const double value : rows.row(r)) variance += (value - mean) * (value - mean) / count;
    worst = std::max(worst, std::abs(mean) / std::sqrt(variance));
  }
  return worst;
}

/// Holds the tensors of an evaluation in a narrow type, and notes the first that it harms.
struct Narrowing {
  DType type;
  std::optional<Diagnosis> overflow;
  std::optional<Diagnosis> underflow;

  void apply(const std::string& node, const std::string& name, Tensor& tensor) {
    if (!is_float(tensor.dtype())) return;
    const FloatFormat format = float_format(type);
    const double largest = largest_magnitude(tensor, HUGE_VAL);
    const Tensor held = tensor.to(type);
    if (!overflow && std::isinf(round_to(type, largest))) {
      overflow = {node, Cause::Overflow,
                  fmt::format("'{}' reaches {:.3g}, but {} ends at {:.5g}", name, largest,
                              to_string(type), format.largest)};
    } else if (!underflow && loses_small_values(tensor.to(DType::F64), format)) {
      underflow = {node, Cause::Underflow,
                   fmt::format("'{}' has values under {:.2g}, below which {} loses digits", name,
                               format.smallest_normal, to_string(type))};
    }
    tensor = held;
  }

  /// A few tiny values among ordinary ones are harmless, and nearly every tensor has them.
  static bool loses_small_values(const Tensor& tensor, const FloatFormat& format) {
    const auto values = tensor.values<double>();
    const auto tiny = std::ranges::count_if(
        values, [&](double x) { return x != 0 && std::abs(x) < format.smallest_normal / 4; });
    return tiny > 0 && 8 * tiny > std::ssize(values) - std::ranges::count(values, 0.0);
  }
};

}  // namespace

std::optional<Diagnosis> try_limited_range(const Evidence& evidence, DType type) {
  Region narrow = evidence.region;
  model::Graph& graph = narrow.model.graph;
  Narrowing narrowing{type};
  for (const model::Node& node : graph.nodes) {
    for (const std::string& name : model::names_read(node)) {
      if (narrow.inputs.contains(name)) narrowing.apply(node.label, name, narrow.inputs[name]);
      if (!graph.initializers.contains(name)) continue;
      Tensor& constant = graph.initializers[name];
      const DType declared = constant.dtype();
      narrowing.apply(node.label, name, constant);
      constant = constant.to(declared);
    }
  }
  reference::Options options = evidence.standard.reference_options();
  options.watches_subgraphs = true;
  options.on_tensor = [&](const model::Node& node, const std::string& name, DType, Tensor& value) {
    narrowing.apply(node.label, name, value);
  };
  const Tensor guess =
      reference::evaluate(narrow.model, narrow.inputs, options).at(evidence.tensor);
  const Comparison harm = compare(guess, result_of(evidence, evidence.region.model));
  const Comparison& own = evidence.own;
  const double largest = float_format(type).largest;
  const bool saturated =
      own.exact_max > largest && largest_magnitude(evidence.got, HUGE_VAL) == largest;
  const bool alike = std::isinf(harm.error)
                         ? std::isinf(own.error)
                         : harm.l2_error > own.l2_error / 2 && harm.l2_error < 2 * own.l2_error;
  if (!alike && !saturated) return std::nullopt;
  return narrowing.overflow ? narrowing.overflow : narrowing.underflow;
}

std::optional<Diagnosis> try_other_attributes(const Evidence& evidence) {
  if (std::isinf(evidence.own.error)) return std::nullopt;
  const model::Graph& graph = evidence.region.model.graph;
  for (const Group& group :
       groups_of(graph, [](const model::Node& node) { return node.op_type == "Gelu"; })) {
    const model::Node& node = graph.nodes[group.front()];
    const bool tanh = node.get<std::string>("approximate", "none") == "tanh";
    if (explains(evidence, result_with(evidence, group, "approximate",
                                       std::string(tanh ? "none" : "tanh")))) {
      return Diagnosis{
          node.label, Cause::WrongKernel,
          fmt::format("the result is that of the {} form of GELU, but the model has the {} form",
                      tanh ? "erf" : "tanh", tanh ? "tanh" : "erf")};
    }
  }
  const std::vector<Group> norms = groups_of(graph, is_norm);
  const Tensor exact =
      norms.empty() ? Tensor() : result_of(evidence, evidence.region.model).to(DType::F64);
  for (const Group& group : is_float(evidence.got.dtype()) ? norms : std::vector<Group>()) {
    const model::Node& node = graph.nodes[group.front()];
    const double declared = node.get<float>("epsilon", 1e-5F);
    if (const auto used = fit_epsilon(evidence, group, declared, exact)) {
      return Diagnosis{node.label, Cause::SmallVariance,
                       fmt::format("the result is that of epsilon {:.2g}, but the model has "
                                   "{:.2g}, and the variance is small enough for that to show",
                                   *used, declared)};
    }
  }
  return std::nullopt;
}

std::optional<Diagnosis> try_one_pass_variance(const Evidence& evidence) {
  // Below this, the variance loses no more digits than the values themselves do.
  constexpr double kFarAbove = 16;
  const Region& region = evidence.region;
  for (const model::Node& node : region.model.graph.nodes) {
    if (node.op_type != "LayerNormalization" && node.op_type != "GroupNormalization" &&
        !node.op_type.starts_with("InstanceNormalization"))
      continue;
    const Tensor x = reference::evaluate(model::extract(region.model, {}, {node.inputs[0]}),
                                         region.inputs, evidence.standard.reference_options())
                         .at(node.inputs[0]);
    const double times = x.count() == 0 ? 0 : mean_over_deviation(node, x);
    const double expected =
        times * times * unit_roundoff(evidence.standard.rounding.storage(node, DType::F32));
    if (times < kFarAbove || std::min(evidence.own.error, 1.0) > 64 * expected) continue;
    return Diagnosis{node.label, Cause::SmallVariance,
                     fmt::format("a mean is {:.3g} times its deviation, at which a variance taken "
                                 "as E[x²] - E[x]² loses this much",
                                 times)};
  }
  return std::nullopt;
}

std::optional<Precision> try_lower_precision(const Evidence& evidence) {
  for (const Precision precision : {Precision::TF32, Precision::FP16, Precision::BF16}) {
    const DType type = precision == Precision::TF32   ? DType::F32
                       : precision == Precision::FP16 ? DType::F16
                                                      : DType::BF16;
    const bool stored_so = compare(evidence.got.to(type), evidence.got).error == 0;
    const bool plausible =
        precision == Precision::TF32
            ? std::ranges::any_of(evidence.region.model.graph.nodes, is_product) &&
                  compare(evidence.got.to(DType::F16), evidence.got).error != 0
            : stored_so;
    if (!plausible) continue;
    Standard lower = evidence.standard;
    lower.rounding = RoundingModel(evidence.region.model, {.precision = precision});
    Judge judge(model::extract(evidence.region.model, {}, {evidence.tensor}),
                evidence.region.inputs, lower);
    const Verdict verdict = judge.judge({{evidence.tensor, evidence.got}},
                                        [](const auto&, Recomputed) { return Tensors(); });
    if (verdict.passed() && floor_ratio(verdict.tensors.at(evidence.tensor)) > 1 / kMargin)
      return precision;
  }
  return std::nullopt;
}

}  // namespace plumb::accuracy
