#include "accuracy/verdict/judge.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "accuracy/verdict/choices.h"
#include "accuracy/verdict/compare.h"
#include "accuracy/verdict/masks.h"
#include "accuracy/verdict/nodes.h"
#include "core/fail.h"
#include "core/log.h"
#include "model/edit.h"
#include "plumb/error.h"

namespace plumb::accuracy {
namespace {

constexpr int64_t kSampleSize = 2048;
/// One draw of the floor can be small by luck, above all where few elements carry the error. Before
/// a near miss counts, more are drawn, each with one bit fewer and scaled back.
constexpr int kMostDraws = 4;
constexpr double kNearMiss = 256 * kMargin;

TensorFacts facts_of(const Tensor& tensor, DType declared) {
  return {declared, tensor.shape(), largest_magnitude(tensor, HUGE_VAL),
          sample_of(tensor, kSampleSize)};
}

/// Adds the tensors that the known ones merely cast or reshape.
Tensors with_sources(Tensors known, const model::Graph& graph, const Judge& judge) {
  for (const model::Node& node : std::views::reverse(graph.nodes)) {
    if (!keeps_elements(node) || !node.has_input(0) || !node.has_output(0)) continue;
    const auto result = known.find(node.outputs[0]);
    if (result != known.end() && !is_float(judge.declared_type(node.inputs[0]))) {
      known.emplace(node.inputs[0], result->second);
    }
  }
  return known;
}

Tensor like(const Tensor& got, const Tensor& exact) {
  return (got.count() == exact.count() ? got.reshaped(exact.shape()) : got).to(exact.dtype());
}

void check_limits(const Limits& limits) {
  for (const auto& limit : {limits.tolerance, limits.atol, limits.rtol}) {
    if (limit && !(*limit >= 0))
      fail<UsageError>("a limit is {}, but must be a number that is not negative", *limit);
  }
}

void raise_floor(Floor& floor, const Tensor& rounded, const Tensor& exact, int coarser) {
  const Comparison c = compare(rounded, exact);
  floor.largest = std::max(floor.largest, std::ldexp(c.max_absolute, -coarser));
  floor.rms = std::max(floor.rms, std::ldexp(c.rms_absolute, -coarser));
}

}  // namespace

Standard::Standard(const model::Model& model, const BuildOptions& build,
                   const CheckOptions& options, const Monitor& monitor)
    : rounding(model, build),
      limits(options.limits),
      output_limits(options.output_limits),
      threads(build.threads),
      monitor(monitor) {
  check_limits(limits);
  for (const auto& [name, own] : output_limits) check_limits(own);
}

Standard Standard::for_saved_runs() const {
  Standard result = *this;
  result.rounding.sums_in_turn = true;
  return result;
}

Standard Standard::without_limits() const {
  Standard result = *this;
  result.limits = {};
  result.output_limits.clear();
  return result;
}

Limits Standard::limits_for(const std::string& tensor, DType type) const {
  Limits result = is_float(type) ? limits : Limits();
  if (const auto own = output_limits.find(tensor); own != output_limits.end()) {
    for (const auto field : {&Limits::tolerance, &Limits::atol, &Limits::rtol}) {
      if (own->second.*field) result.*field = own->second.*field;
    }
  }
  return result;
}

reference::Options Standard::reference_options() const {
  return {.threads = threads, .monitor = {.cancelled = monitor.cancelled}};
}

Judge::Judge(model::Model model, Tensors inputs, Standard standard,
             const std::function<void(const std::string&, const Tensor&)>& watch)
    : model_(model::with_inputs(std::move(model), inputs)),
      inputs_(std::move(inputs)),
      standard_(std::move(standard)) {
  reference::Options options = standard_.reference_options();
  options.on_tensor = [&](const model::Node&, const std::string& name, DType declared,
                          Tensor& value) {
    survey_[name] = facts_of(value, declared);
    if (watch) watch(name, value);
  };
  plain_.exact = reference::evaluate(model_, inputs_, options);
  for (const model::ValueInfo& input : model_.graph.inputs) {
    survey_[input.name] = facts_of(inputs_.at(input.name), *input.dtype);
  }
}

DType Judge::declared_type(const std::string& tensor) const {
  if (const auto facts = survey_.find(tensor); facts != survey_.end())
    return facts->second.declared;
  const auto constant = model_.graph.initializers.find(tensor);
  return constant == model_.graph.initializers.end() ? DType::I64 : constant->second.dtype();
}

Verdict Judge::judge(const Tensors& got, const Probe& probe) {
  Verdict verdict = weigh(got, model_, plain_);
  // A floor this high may come of a choice that flipped, and would then excuse any result.
  constexpr double kSuspectFloor = 0.05;
  const auto is_suspect = [](const auto& entry) { return entry.second.floor > kSuspectFloor; };
  if (verdict.passed() && std::ranges::none_of(verdict.tensors, is_suspect)) return verdict;
  try {
    return follow_choices(got, probe, verdict);
  } catch (const InputError&) {
    // The subject chose something impossible, such as an index out of range.
    return verdict;
  }
}

Verdict Judge::weigh(const Tensors& got, const model::Model& model, Evaluation& evaluation) {
  if (evaluation.draws == 0 && standard_.reports_floors) draw_floors(model, evaluation);
  for (;; draw_floors(model, evaluation)) {
    Verdict verdict;
    bool near_miss = false;
    for (const model::ValueInfo& output : model_.graph.outputs) {
      double floors = HUGE_VAL;
      const Comparison& c = verdict.tensors[output.name] =
          weigh_one(output.name, got.at(output.name), evaluation, floors);
      near_miss |= !c.passed && floors < kNearMiss;
    }
    if (!near_miss || evaluation.draws >= kMostDraws) return verdict;
  }
}

/// `floors` is set if the verdict was by a floor: to how many times that the error is.
Comparison Judge::weigh_one(const std::string& tensor, const Tensor& got, Evaluation& evaluation,
                            double& floors) const {
  const Tensor& exact = evaluation.exact.at(tensor);
  const Limits limits = standard_.limits_for(tensor, exact.dtype());
  Comparison c =
      assess(got, exact, limits, floor_of(tensor, got.dtype(), exact, evaluation.floors[tensor]));
  if (any_set(limits) || !is_float(exact.dtype())) return c;
  floors = evaluation.draws == 0 ? 0 : floor_ratio(c);
  const double begin = c.passed && c.unequal_count > 0 ? masks_begin(exact) : HUGE_VAL;
  if (std::isinf(begin)) return c;

  const Tensor rest = without_masks(exact, exact, begin);
  const Comparison unmasked =
      assess(without_masks(got, exact, begin), rest, {},
             floor_of(tensor, got.dtype(), rest, evaluation.unmasked_floors[tensor]));
  if (unmasked.passed) return c;
  floors = evaluation.draws == 0 ? 0 : floor_ratio(unmasked);
  c.passed = false;
  c.verdict = fmt::format("leaving out its values of {:.0e} and more, {}", begin, unmasked.verdict);
  return c;
}

void Judge::draw_floors(const model::Model& model, Evaluation& evaluation) {
  const int coarser = evaluation.draws++;
  reference::Options options = standard_.reference_options();
  options.rounding = [&](const model::Node& node, const std::vector<Shape>& operands,
                         DType declared) {
    const reference::Rounding bits = standard_.rounding.at(node, operands, declared);
    return reference::Rounding{bits.operand_bits - coarser, bits.result_bits - coarser};
  };
  options.on_tensor = [&](const model::Node&, const std::string& name, DType, Tensor& value) {
    if (const auto choice = evaluation.choices.find(name); choice != evaluation.choices.end())
      value = choice->second;
    if (&evaluation != &plain_ || coarser > 0 || !survey_.contains(name)) return;
    const double l2_floor = compare(sample_of(value, kSampleSize), survey_[name].sample).l2_error;
    survey_[name].l2_floor = std::isfinite(l2_floor) ? l2_floor : 0;
  };
  try {
    for (const auto& [name, rounded] : reference::evaluate(model, inputs_, options)) {
      const Tensor& exact = evaluation.exact.at(name);
      raise_floor(evaluation.floors[name], rounded, exact, coarser);
      const double begin = masks_begin(exact);
      if (std::isinf(begin) || rounded.shape() != exact.shape()) continue;
      raise_floor(evaluation.unmasked_floors[name], without_masks(rounded, exact, begin),
                  without_masks(exact, exact, begin), coarser);
    }
  } catch (const InputError&) {
    // Rounding flipped a choice that the rest of the model cannot take; this draw says nothing.
    return;
  }
}

/// Never less than one rounding of the tensor itself.
Floor Judge::floor_of(const std::string& tensor, DType stored, const Tensor& exact,
                      const Floor& measured) const {
  const DType declared = declared_type(tensor);
  if (!is_float(declared)) return {};
  const model::Node* node = producer_of(model_.graph, tensor);
  const DType expected = standard_.rounding.storage(node ? *node : model::Node(), declared);
  // An output is rounded to its declared type, whatever the precision.
  const bool rightly_stored = stored == declared || standard_.rounding.pins_any_to(stored);
  const double unit = std::max(unit_roundoff(expected), rightly_stored ? unit_roundoff(stored) : 0);
  const Tensor sample = sample_of(exact, kSampleSize);
  return {std::max(measured.largest, unit * largest_magnitude(exact, HUGE_VAL)),
          std::max(measured.rms, unit / 2 * compare(sample, sample).exact_rms)};
}

Operand Judge::operand_of(const Flip& flip, const std::string& name, Evaluation& followed) const {
  Operand operand{name, declared_type(name), followed.exact.at(name)};
  const double unit = unit_roundoff(standard_.rounding.storage(*flip.node, operand.declared));
  const auto slack = [&](double limit, const Floor& measured) {
    const double scale = largest_magnitude(operand.exact, limit);
    const double by_floor = kMargin * std::max(unit * scale, measured.largest);
    const auto tolerance = standard_.limits.tolerance;
    return tolerance ? std::min(*tolerance * scale, by_floor) : by_floor;
  };
  operand.masks_begin = masks_begin(operand.exact);
  operand.mask_slack = slack(HUGE_VAL, followed.floors[name]);
  operand.slack = std::isinf(operand.masks_begin)
                      ? operand.mask_slack
                      : slack(operand.masks_begin, followed.unmasked_floors[name]);
  return operand;
}

Verdict Judge::follow_choices(const Tensors& got, const Probe& probe, const Verdict& plain) {
  std::map<std::string, const model::Node*> choosers;
  std::vector<std::string> wanted, results;
  for (const model::ValueInfo& output : model_.graph.outputs) results.push_back(output.name);
  for (const model::Node& node : model_.graph.nodes) {
    const std::vector<std::string> read = model::names_read(node);
    const auto is_tensor = [&](const std::string& name) {
      return survey_.contains(name) || model_.graph.initializers.contains(name);
    };
    if (read.empty() || !node.has_output(0) || !std::ranges::all_of(read, is_tensor)) continue;
    const std::string choice =
        choice_of(node, declared_type(read[0]), declared_type(node.outputs[0]));
    if (choice.empty()) continue;
    choosers[choice] = &node;
    wanted.push_back(choice);
    results.insert(results.end(), read.begin(), read.end());
  }
  if (choosers.empty()) return plain;
  Tensors theirs = with_sources(got, model_.graph, *this);
  std::erase_if(wanted, [&](const std::string& name) { return theirs.contains(name); });
  theirs.merge(probe(wanted, Recomputed::Show));

  Evaluation followed;
  std::vector<Flip> flips;
  reference::Options options = standard_.reference_options();
  options.on_tensor = [&](const model::Node&, const std::string& name, DType, Tensor& value) {
    if (!choosers.contains(name) || !theirs.contains(name)) return;
    const Tensor chosen = followed.choices[name] = like(theirs.at(name), value);
    if (compare(chosen, value).error != 0)
      flips.push_back({choosers.at(name), name, value, chosen});
    value = chosen;
  };
  const model::Model with_operands = model::extract(model_, {}, results);
  followed.exact = reference::evaluate(with_operands, inputs_, options);
  if (!flips.empty()) draw_floors(with_operands, followed);
  Verdict verdict = weigh(got, with_operands, followed);
  if (flips.empty()) return verdict;

  wanted.clear();
  for (const Flip& flip : flips)
    std::ranges::copy(model::names_read(*flip.node), std::back_inserter(wanted));
  Tensors their_operands = probe(wanted, Recomputed::Show);
  for (const Flip& flip : flips) {
    std::vector<Operand> operands;
    for (const std::string& name : model::names_read(*flip.node)) {
      operands.push_back(operand_of(flip, name, followed));
      operands.back().got = their_operands[name];
    }
    const int bits = standard_.rounding.at(*flip.node, {}, DType::F32).operand_bits;
    if (!is_tie(flip, operands, bits)) {
      log(standard_.monitor, LogLevel::Verbose,
          "node '{}' chose otherwise than the reference, and not in a tie", flip.node->label);
      if (!plain.passed()) return plain;
      // It passed by floors that flipped choices had raised, so it is held to those without any.
      Evaluation strict{plain_.exact, {}, followed.floors, followed.unmasked_floors, kMostDraws};
      return weigh(got, model_, strict);
    }
    const int64_t count = compare(flip.got, flip.exact).unequal_count;
    verdict.ties.push_back(
        {flip.node->label, count > 0 ? count : std::abs(flip.got.count() - flip.exact.count())});
  }
  return verdict;
}

}  // namespace plumb::accuracy
