#include "accuracy/verdict/judge.h"

#include <algorithm>
#include <cmath>

#include "accuracy/verdict/compare.h"
#include "accuracy/verdict/nodes.h"
#include "accuracy/verdict/parts.h"
#include "core/fail.h"
#include "model/edit.h"
#include "plumb/error.h"

namespace plumb::accuracy {
namespace {

/// After two draws, more cannot excuse a tensor whose error is this many times what is allowed.
constexpr double kHopeless = 256;
/// An error this large under a tolerance may be that of exact values which cancel to zero.
constexpr double kErrorBesideZero = 1e4;
/// After each number of coarse draws, the excess of a part that chance gives once in a billion.
constexpr double kSureExcess[kMostPartDraws] = {HUGE_VAL, 4096, 64, 12, 4, 2, 1.5};
constexpr int kMostLostDraws = 6;

/// Whether the two can be compared element by element, and differ.
bool differs_finitely(const Comparison& c) {
  return c.shape == c.exact_shape && c.unequal_count > 0 && std::isfinite(c.worst_got) &&
         std::isfinite(c.worst_exact);
}

/// Never less than one rounding of the tensor itself.
Floor at_least_one_rounding(const Floor& measured, const Tensor& exact, double unit) {
  const Tensor sample = sample_of(exact, kSurveySampleSize);
  return {std::max(measured.largest, unit * largest_magnitude(exact, HUGE_VAL)),
          std::max(measured.rms, unit / 2 * compare(sample, sample).exact_rms)};
}

}  // namespace

Judge::Judge(model::Model model, Tensors inputs, Standard standard,
             const std::function<void(const std::string&, const Tensor&)>& watch)
    : model_(model::with_inputs(std::move(model), inputs)),
      inputs_(std::move(inputs)),
      standard_(std::move(standard)) {
  for (const model::ValueInfo& input : model_.graph.inputs) {
    const auto given = inputs_.find(input.name);
    if (given != inputs_.end()) survey_[input.name] = facts_of(given->second, *input.dtype);
  }
  Tensors choices;
  reference::Options options = standard_.reference_options();
  options.on_tensor = [&](const model::Node& node, const std::string& name, DType declared,
                          Tensor& value) {
    survey_[name] = facts_of(value, declared);
    if (std::ranges::count(choices_made_by(node), name) > 0 && !merely_rounds(node))
      choices[name] = value;
    if (watch) watch(name, value);
  };
  options.on_omitted = [&](const std::string& name, DType declared, const Shape& shape,
                           const Tensor& first_row) {
    survey_[name] = facts_of(first_row, declared);
    survey_[name].shape = shape;
  };
  Tensors exact = reference::evaluate(model_, inputs_, options);
  imitation_ = std::make_shared<const Imitation>(model_, survey_, standard_.rounding);
  plain_ = evaluation_of(model_, std::move(exact), std::move(choices));
}

DType Judge::declared_type(const std::string& tensor) const {
  return accuracy::declared_type(model_.graph, survey_, tensor);
}

Evaluation Judge::evaluation_of(model::Model model, Tensors exact, Tensors choices) const {
  return {std::move(model), inputs_,          standard_.reference_options(),
          imitation_,       std::move(exact), std::move(choices)};
}

Verdict Judge::judge(const Tensors& got, const Probe& probe) {
  Verdict verdict = weigh(got, *plain_);
  try {
    return verdict.passed() ? confirm_by_codes(got, probe, verdict)
                            : follow_choices(got, probe, verdict);
  } catch (const InputError&) {
    // The subject chose something impossible, such as an index out of range.
    return verdict;
  }
}

/// The first draw also gives each tensor of the survey its floor.
bool Judge::draw_fine(Evaluation& evaluation) {
  const int one_more = evaluation.fine_draws() + 1;
  if (&evaluation != &*plain_ || one_more > 1) return evaluation.draw_fine(one_more);
  return evaluation.draw_fine(one_more, [&](const std::string& name, const Tensor& value) {
    const auto facts = survey_.find(name);
    if (facts == survey_.end()) return;
    const double floor =
        compare(sample_of(value, kSurveySampleSize), facts->second.sample).l2_error;
    facts->second.l2_floor = std::isfinite(floor) ? floor : 0;
  });
}

Verdict Judge::weigh(const Tensors& got, Evaluation& evaluation) {
  if (evaluation.fine_draws() == 0 && standard_.reports_floors) draw_fine(evaluation);
  for (Verdict verdict;;) {
    Need need = Need::Nothing;
    for (const model::ValueInfo& output : model_.graph.outputs) {
      const auto known = verdict.tensors.find(output.name);
      if (known != verdict.tensors.end() && known->second.passed) continue;
      Weighing weighing = weigh_one(output.name, got.at(output.name), evaluation);
      verdict.tensors[output.name] = std::move(weighing.comparison);
      if (weighing.doubt) verdict.doubts[output.name] = std::move(*weighing.doubt);
      need = std::max(need, weighing.need);
    }
    if (need == Need::Nothing) return verdict;
    if (need == Need::FineDraw || evaluation.fine_draws() == 0) {
      draw_fine(evaluation);
    } else {
      evaluation.draw_coarse(kMostPartDraws);
    }
  }
}

Judge::Weighing Judge::weigh_one(const std::string& tensor, const Tensor& got,
                                 const Evaluation& evaluation) const {
  const Tensor& exact = evaluation.exact().at(tensor);
  const Limits limits = standard_.limits_for(tensor, exact.dtype());
  const bool is_real = is_float(declared_type(tensor));
  const double unit = is_real ? storage_of(tensor, got.dtype()).unit : 0;
  const Floor floor =
      is_real ? at_least_one_rounding(evaluation.spread(tensor).floor, exact, unit) : Floor();
  Weighing weighing{assess(got, exact, limits, floor)};
  const Comparison& c = weighing.comparison;
  if (is_real && differs_finitely(c)) {
    const int draws = evaluation.fine_draws();
    const bool floor_may_excuse =
        !any_set(limits) || (limits.tolerance && c.error > kErrorBesideZero);
    if (!c.passed && floor_may_excuse && draws < Evaluation::most_fine_draws(exact.count()) &&
        (draws < 2 || floor_ratio(c) < kHopeless * kMargin)) {
      weighing.need = Need::FineDraw;
      return weighing;
    }
    // A limit for each element leaves no part unjudged, and a tolerance of 1 admits anything.
    const bool wants_parts = limits.tolerance ? *limits.tolerance < 1 : !any_set(limits);
    if (standard_.judges_parts && wants_parts && !cancels_to_zero(c))
      weigh_parts(tensor, got, evaluation, weighing);
  }
  // An inner tensor that says nothing does no harm, so long as what is made from it is judged.
  if (c.passed && (standard_.outputs.contains(tensor) || !is_read(model_.graph, tensor))) {
    if (auto doubt = doubt_about(c, limits, unit)) weighing.doubt = std::move(doubt);
    if (!weighing.doubt) weighing.doubt = doubt_if_nothing_found(exact);
  } else {
    weighing.doubt.reset();
  }
  return weighing;
}

void Judge::weigh_parts(const std::string& tensor, const Tensor& got, const Evaluation& evaluation,
                        Weighing& weighing) const {
  Comparison& c = weighing.comparison;
  const std::optional<double> tolerance = standard_.limits_for(tensor, DType::F32).tolerance;
  const Storage storage = storage_of(tensor, got.dtype());
  PartFindings findings = judge_parts(
      got, {evaluation.exact().at(tensor), evaluation.spread(tensor), storage}, tolerance);
  // Where many draws came to nothing, the floors are less sure, by a factor of 2 for each.
  const int lost_draws =
      evaluation.fine_draws() + evaluation.coarse_draws() - evaluation.spread(tensor).draws;
  if (findings.excess <= std::ldexp(1.0, std::min(lost_draws, kMostLostDraws)))
    findings.failed.reset();
  c.failed_part = findings.failed;
  if (findings.failed) {
    const int draws = evaluation.coarse_draws();
    if (c.passed && draws < kMostPartDraws && findings.excess < kSureExcess[draws])
      weighing.need = Need::CoarseDraw;
    c.verdict = c.passed ? describe(*findings.failed)
                         : fmt::format("{}; {}", c.verdict, describe(*findings.failed));
    c.passed = false;
  } else if (findings.ruined && c.passed && tolerance.value_or(0) < kRuinousError) {
    const std::string loss =
        fmt::format("most values are off by over a quarter in {} parts, such as {}",
                    findings.ruined->count, findings.ruined->name);
    if (tolerance) {
      c.passed = false;
      c.failed_part = findings.ruined;
      c.verdict = loss;
    } else {
      weighing.doubt = {InconclusiveCause::LargeError,
                        loss + ", as the precision explains; 'plumb explain' finds what to widen"};
    }
  }
}

/// This is the narrow type even for a sensitive value, which another runtime may have stored so.
/// Integers are the exception, since one that is rounded is another integer.
Storage Judge::storage_of(const std::string& tensor, DType stored) const {
  const DType declared = declared_type(tensor);
  const model::Node* node = producer_of(model_.graph, tensor);
  if (imitation_->sensitive().integers.contains(tensor)) return {unit_roundoff(declared), 0};
  const DType expected = standard_.rounding.storage(node ? *node : model::Node(), declared);
  // An output is rounded to its declared type, whatever the precision.
  const DType also =
      stored == declared || standard_.rounding.narrows_any_to(stored) ? stored : expected;
  Storage storage{std::max(unit_roundoff(expected), unit_roundoff(also)),
                  std::max(least_step(expected), least_step(also))};
  if (imitation_->sensitive().partly_integers.contains(tensor))
    storage.whole_unit = unit_roundoff(declared);
  return storage;
}

/// A detector that finds nothing gives an empty output, or one of a fixed size that is all padding.
std::optional<Doubt> Judge::doubt_if_nothing_found(const Tensor& exact) const {
  const auto found_nothing = [&](const model::Node& node) {
    if (gives_detections(node))
      return node.has_output(0) && survey_.at(node.outputs[0]).largest == 0;
    return is_one_of(node, {"Compress", "NonMaxSuppression", "NonZero"}) && node.has_output(0) &&
           element_count(shape_of(model_.graph, survey_, node.outputs[0])) == 0;
  };
  if (exact.count() > 0) {
    if (std::ranges::none_of(model_.graph.nodes, found_nothing)) return std::nullopt;
    const Tensor wide = exact.to(DType::F64);
    const auto values = wide.values<double>();
    const bool is_padding = values[0] == 0 || values[0] == -1;
    if (!is_padding || std::ranges::count(values, values[0]) < exact.count()) return std::nullopt;
  }
  return Doubt{InconclusiveCause::EmptyOutput,
               "it is empty on these inputs, so nothing was compared; give real ones with --inputs",
               true};
}

}  // namespace plumb::accuracy
