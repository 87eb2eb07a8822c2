// The part of Judge that deals with a subject whose discrete choices differ from the exact ones.

#include <algorithm>
#include <cmath>
#include <ranges>

#include "accuracy/verdict/compare.h"
#include "accuracy/verdict/follower.h"
#include "accuracy/verdict/judge.h"
#include "accuracy/verdict/nodes.h"
#include "accuracy/verdict/parts.h"
#include "core/log.h"
#include "model/edit.h"
#include "reference/rows.h"

namespace plumb::accuracy {
namespace {

/// The coarse draws that are made before a flip counts as wrong.
constexpr int kMostTieDraws = 11;
/// Whole numbers that rounding moves by this much are merged with their neighbours, not tied.
constexpr double kMergesWholeNumbers = 0.25;

/// Adds the tensors that the known ones merely cast or reshape.
Tensors with_sources(Tensors known, const model::Graph& graph, const Judge& judge) {
  for (const model::Node& node : std::views::reverse(graph.nodes)) {
    if (!keeps_elements(node) || !node.has_input(0) || !node.has_output(0)) continue;
    const auto result = known.find(node.outputs[0]);
    const bool keeps_values =
        node.op_type != "Cast" || !is_float(judge.declared_type(node.inputs[0]));
    if (result != known.end() && keeps_values) known.emplace(node.inputs[0], result->second);
  }
  return known;
}

Tensor like(const Tensor& got, const Tensor& exact) {
  return (got.count() == exact.count() ? got.reshaped(exact.shape()) : got).to(exact.dtype());
}

/// Whether rounding is so large beside the differences between the operand's elements that it, and
/// not the model, made many of the choices.
bool is_swamped(const Flip& flip, const Evaluation& followed, double unit) {
  constexpr int64_t kManyFlips = 4;
  const int64_t flipped = compare(flip.got, flip.exact).unequal_count;
  if (!flip.node->has_input(0) || merely_rounds(*flip.node) || gives_detections(*flip.node) ||
      flipped < kManyFlips ||
      static_cast<double>(flipped) < kRuinousError * static_cast<double>(flip.exact.count()))
    return false;
  const std::string& operand = flip.node->inputs[0];
  const Tensor sample = sample_of(followed.exact().at(operand), kSurveySampleSize);
  const auto values = sample.values<double>();
  Tensor mean(DType::F64, sample.shape());
  std::ranges::fill(mean.values<double>(),
                    reference::sum(values) / static_cast<double>(values.size()));
  const Comparison spread = compare(mean, sample);
  const double noise = std::max(followed.spread(operand).floor.rms, unit / 2 * spread.exact_rms);
  return spread.rms_absolute > 0 && noise > kRuinousError * spread.rms_absolute;
}

Tie tie_of(const Flip& flip) {
  const int64_t count = compare(flip.got, flip.exact).unequal_count;
  return {flip.node->label, count > 0 ? count : std::abs(flip.got.count() - flip.exact.count())};
}

}  // namespace

std::vector<std::string> Judge::choices_made_by(const model::Node& node) const {
  if (node.inputs.empty() || !node.has_output(0)) return {};
  std::vector<std::string> choices = node.outputs;
  if (!gives_detections(node))
    choices = {choice_of(node, declared_type(node.inputs[0]), declared_type(node.outputs[0]))};
  // A range that is symmetric puts the zero point on a midpoint, and every code follows it.
  if (node.op_type == "DynamicQuantizeLinear" && node.has_output(2))
    choices.push_back(node.outputs[2]);
  std::erase(choices, "");
  return choices;
}

/// Codes that a rewrite removed can be recomputed only from the subject's own operand. From
/// anything earlier, they would be the reference's, and hide how the subject rounded.
Tensors Judge::codes_shown_by(const Probe& probe, const Choosers& quantizers) const {
  std::vector<std::string> names, operands;
  for (const auto& [name, node] : quantizers) names.push_back(name);
  Tensors codes = probe(names, Recomputed::Omit);
  const auto is_weight = [&](const std::string& x) {
    return model_.graph.initializers.contains(x);
  };
  std::erase_if(names, [&](const std::string& name) { return codes.contains(name); });
  for (const std::string& name : names) operands.push_back(quantizers.at(name)->inputs[0]);
  std::erase_if(operands, is_weight);
  const Tensors known = probe(operands, Recomputed::Omit);
  std::erase_if(names, [&](const std::string& name) {
    const std::string& operand = quantizers.at(name)->inputs[0];
    return !is_weight(operand) && !known.contains(operand);
  });
  codes.merge(probe(names, Recomputed::Show));
  return codes;
}

Verdict Judge::follow_choices(const Tensors& got, const Probe& probe, const Verdict& plain) {
  const auto is_tensor = [&](const std::string& name) {
    return survey_.contains(name) || model_.graph.initializers.contains(name);
  };
  Tensors theirs = with_sources(got, model_.graph, *this);
  Choosers choosers, quantizers, unseen;
  std::vector<std::string> wanted;
  for (const model::Node& node : model_.graph.nodes) {
    for (const std::string& choice : choices_made_by(node)) {
      if (!std::ranges::all_of(model::names_read(node), is_tensor)) continue;
      choosers[choice] = &node;
      if (theirs.contains(choice)) continue;
      if (quantizes(node)) {
        quantizers[choice] = &node;
      } else {
        wanted.push_back(choice);
      }
    }
  }
  theirs.merge(probe(wanted, Recomputed::Show));
  theirs.merge(codes_shown_by(probe, quantizers));
  bool may_differ = false;
  for (const auto& [choice, node] : choosers) {
    const auto own = theirs.find(choice);
    const auto exact = plain_->choices().find(choice);
    if (own == theirs.end()) {
      unseen[choice] = node;
    } else {
      may_differ |= exact == plain_->choices().end() ||
                    compare(like(own->second, exact->second), exact->second).error != 0;
    }
  }
  if (!may_differ) return allow_for_unseen(got, unseen, plain);

  std::vector<Flip> flips;
  Evaluation followed = evaluate_following(choosers, theirs, flips);
  if (flips.empty()) return allow_for_unseen(got, unseen, plain);
  wanted.clear();
  for (const Flip& flip : flips)
    std::ranges::copy(model::names_read(*flip.node), std::back_inserter(wanted));
  const Tensors their_operands = probe(wanted, Recomputed::Show);
  for (const Flip& flip : flips) {
    const FlipKind kind = settle(flip, their_operands, followed);
    if (kind == FlipKind::Tie) continue;
    if (plain.passed() && quantizes(*flip.node)) {
      if (!has_many_wrong_codes(flip, operands_of(flip, their_operands, followed))) continue;
      return with_wrong_codes(flip, plain);
    }
    log(standard_.monitor, LogLevel::Verbose,
        "node '{}' chose otherwise than the reference, and not in a tie", flip.node->label);
    if (kind == FlipKind::Unknown) unseen[flip.tensor] = flip.node;
    // An earlier choice that was not seen may have led to this one.
    return allow_for_unseen(got, unseen, plain);
  }
  Verdict verdict = weigh(got, followed);
  std::ranges::transform(flips, std::back_inserter(verdict.ties), tie_of);
  doubt_swamped_choices(flips, followed, plain, verdict);
  return allow_for_unseen(got, unseen, std::move(verdict));
}

void Judge::doubt_swamped_choices(const std::vector<Flip>& flips, const Evaluation& followed,
                                  const Verdict& plain, Verdict& verdict) const {
  const auto swamped = std::ranges::find_if(flips, [&](const Flip& flip) {
    const std::string& operand = flip.node->inputs[0];
    const DType read_as = imitation_->operand_type(*flip.node, operand, declared_type(operand));
    return is_float(read_as) && is_swamped(flip, followed, unit_roundoff(read_as));
  });
  if (swamped == flips.end()) return;
  for (const auto& [name, c] : verdict.tensors) {
    if (!c.passed || plain.tensors.at(name).passed) continue;
    verdict.doubts[name] = {
        InconclusiveCause::LargeError,
        fmt::format("over a tenth of the choices of node '{}' differ, since the precision cannot "
                    "tell its candidates apart; 'plumb explain' finds what to widen",
                    swamped->node->label)};
  }
}

/// Measures the outputs, and the operands of the choices that flipped.
Evaluation Judge::evaluate_following(const Choosers& choosers, const Tensors& theirs,
                                     std::vector<Flip>& flips) const {
  std::set<std::string> measured;
  for (const model::ValueInfo& output : model_.graph.outputs) measured.insert(output.name);
  std::set<std::string> results = measured;
  for (const auto& [choice, node] : choosers) {
    if (!theirs.contains(choice)) continue;
    for (std::string& name : model::names_read(*node)) results.insert(std::move(name));
  }
  Tensors choices;
  reference::Options options = standard_.reference_options();
  ChoiceFollower follower(model_.graph, inputs_);
  options.on_tensor = [&](const model::Node&, const std::string& name, DType, Tensor& value) {
    const auto chooser = choosers.find(name);
    const auto own = theirs.find(name);
    if (chooser != choosers.end() && own != theirs.end()) {
      const Tensor chosen =
          follower.with_choices_of(like(own->second, value), *chooser->second, value);
      if (compare(chosen, value).error != 0)
        flips.push_back({chooser->second, name, value, chosen});
      choices[name] = value = chosen;
    } else if (chooser != choosers.end() && !merely_rounds(*chooser->second)) {
      choices[name] = value;
    }
    follower.see(name, value);
  };
  Tensors exact = reference::evaluate(model::extract(model_, {}, {results.begin(), results.end()}),
                                      inputs_, options);
  for (const Flip& flip : flips) {
    for (std::string& name : model::names_read(*flip.node)) measured.insert(std::move(name));
  }
  std::erase_if(exact, [&](const auto& entry) { return !measured.contains(entry.first); });
  Evaluation followed =
      evaluation_of(model::extract(model_, {}, {measured.begin(), measured.end()}),
                    std::move(exact), std::move(choices));
  for (const Flip& flip : flips) followed.note_changes_from(flip.tensor, flip.exact);
  return followed;
}

std::vector<Operand> Judge::operands_of(const Flip& flip, const Tensors& their_operands,
                                        const Evaluation& followed) const {
  std::vector<Operand> operands;
  for (const std::string& name : model::names_read(*flip.node)) {
    const auto own = their_operands.find(name);
    operands.push_back({name, declared_type(name), followed.exact().at(name),
                        slack_of(flip, name, followed),
                        own == their_operands.end() ? Tensor() : own->second});
  }
  return operands;
}

FlipKind Judge::settle(const Flip& flip, const Tensors& their_operands,
                       Evaluation& followed) const {
  if (followed.fine_draws() == 0) followed.draw_fine();
  for (;;) {
    const FlipKind kind = judge_flip(flip, operands_of(flip, their_operands, followed),
                                     followed.changes(flip.tensor));
    if (kind != FlipKind::Wrong) return kind;
    if (!followed.draw_fine() && !followed.draw_coarse(kMostTieDraws)) return kind;
  }
}

/// What the draws did at and near each element, and what the node may round away as it reads it.
Tensor Judge::slack_of(const Flip& flip, const std::string& operand,
                       const Evaluation& followed) const {
  const DType declared = declared_type(operand);
  if (!is_float(declared)) return {};
  const Tensor exact = followed.exact().at(operand).to(DType::F64);
  const Spread& spread = followed.spread(operand);
  const auto values = exact.values<double>();
  const bool rounds = merely_rounds(*flip.node);
  const bool is_whole = std::ranges::all_of(values, [](double x) { return x == std::floor(x); });
  if (!rounds && is_whole && spread.floor.largest >= kMergesWholeNumbers)
    return {DType::F64, exact.shape()};

  const DType read_as = imitation_->operand_type(*flip.node, operand, declared);
  // The reference quantises a value as its declared type holds it, and an engine may hold it wider.
  const double unit = std::max(unit_roundoff(read_as), rounds ? unit_roundoff(declared) : 0);
  const bool is_narrowed = rounds || unit > unit_roundoff(declared);
  // A value that some draw moved may be a rounding away from where any of them put it.
  const double relative = is_narrowed || spread.floor.largest > 0 ? kMargin * unit : 0;
  const auto tolerance = standard_.limits.tolerance;
  const double most = tolerance ? *tolerance * largest_magnitude(exact, HUGE_VAL) : HUGE_VAL;
  Tensor result = allowed_errors({exact, spread, {.unit = unit}});
  const std::span<double> slack = result.values<double>();
  for (size_t i = 0; i < slack.size(); ++i) {
    if (!std::isfinite(values[i])) continue;
    const double measured = std::min(slack[i], kMargin * spread.floor.largest);
    slack[i] = std::min(std::max(measured, relative * std::abs(values[i])), most);
  }
  return result;
}

/// One of these choices that rounding was seen to change.
std::optional<std::string> Judge::first_unsettled(const Choosers& unseen) {
  std::vector<std::string> candidates;
  for (const auto& [choice, node] : unseen) {
    if (!plain_->choices().contains(choice)) continue;
    if (plain_->fine_draws() == 0) draw_fine(*plain_);
    // Arithmetic on sizes is full of choices that no rounding reaches.
    const auto may_be_rounded = [&](const std::string& name) {
      const auto facts = survey_.find(name);
      return facts != survey_.end() && is_float(facts->second.declared) &&
             (facts->second.l2_floor > 0 || inputs_.contains(name));
    };
    if (std::ranges::any_of(model::names_read(*node), may_be_rounded)) candidates.push_back(choice);
  }
  const auto has_changed = [&](const std::string& choice) { return plain_->changes(choice).any; };
  while (!candidates.empty()) {
    const auto changed = std::ranges::find_if(candidates, has_changed);
    if (changed != candidates.end()) return *changed;
    if (!plain_->draw_coarse(kMostPartDraws)) break;
  }
  return std::nullopt;
}

/// Saved outputs do not show the choices behind them. Where rounding can flip one, a small error is
/// held to floors that include such flips, and a large one that a flip could cause is inconclusive.
Verdict Judge::allow_for_unseen(const Tensors& got, const Choosers& unseen, Verdict verdict) {
  const std::optional<std::string> choice =
      verdict.passed() ? std::nullopt : first_unsettled(unseen);
  if (!choice) return verdict;
  if (!free_) {
    free_ = evaluation_of(model_, exact(), {});
    while (free_->draw_fine() || free_->draw_coarse(kMostPartDraws)) continue;
  }
  const Verdict loose = weigh(got, *free_);
  // Another pick may give any value at all, so no floor covers it.
  const bool may_pick_otherwise = std::ranges::any_of(unseen, [&](const auto& entry) {
    return picks_elements(*entry.second) && plain_->changes(entry.first).any;
  });
  for (auto& [name, c] : verdict.tensors) {
    if (c.passed) continue;
    const Comparison& with_flips = loose.tensors.at(name);
    const bool is_part_ruined =
        c.failed_part && c.failed_part->axis >= 0 && c.failed_part->error > kRuinousError;
    if (!may_pick_otherwise && !is_part_ruined && with_flips.passed &&
        !loose.doubts.contains(name) && kMargin * with_flips.floor <= kRuinousError) {
      c = with_flips;
      continue;
    }
    const Spread& spread = free_->spread(name);
    // Beside large values, the flips may show only in the part that failed.
    const bool flips_matter =
        with_flips.passed || spread.widest_rms > kMargin * plain_->spread(name).widest_rms;
    const bool within_reach = c.nan_count + c.inf_count <= c.exact_nan_count + c.exact_inf_count &&
                              with_flips.rms_absolute <= 2 * spread.widest_rms;
    if (with_flips.shape != with_flips.exact_shape ? !spread.shape_varies
                                                   : !(flips_matter && within_reach))
      continue;
    c.passed = true;
    verdict.doubts[name] = {
        InconclusiveCause::HighFloor,
        fmt::format(
            "{}; but rounding can do as much, by changing the choice of node '{}'. To tell, "
            "save '{}' and that node's inputs too",
            c.verdict, unseen.at(*choice)->label, *choice)};
  }
  return verdict;
}

}  // namespace plumb::accuracy
