#include "accuracy/verdict/choices.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "accuracy/verdict/compare.h"
#include "accuracy/verdict/floor.h"
#include "accuracy/verdict/nodes.h"
#include "accuracy/verdict/remainders.h"
#include "accuracy/verdict/requantizing.h"
#include "reference/array.h"
#include "reference/reference.h"

namespace plumb::accuracy {
namespace {

enum class Kind : uint8_t {
  Ranking,    ///< Gives the positions of the best scores.
  Staircase,  ///< Each element is a monotone function of its first operand's, less a bound's.
  Equality,
  Remainder,
  Other,
  Hidden,  ///< An If or a Loop that gives indices which it chooses inside.
};

struct Chooser {
  std::string_view op_type;
  Kind kind;
  size_t output = 0;
};

constexpr Chooser kChoosers[] = {
    {"ArgMax", Kind::Ranking},
    {"ArgMin", Kind::Ranking},
    {"TopK", Kind::Ranking, 1},
    {"Cast", Kind::Staircase},
    {"CastLike", Kind::Staircase},
    {"Ceil", Kind::Staircase},
    {"Floor", Kind::Staircase},
    {"Greater", Kind::Staircase},
    {"GreaterOrEqual", Kind::Staircase},
    {"Less", Kind::Staircase},
    {"LessOrEqual", Kind::Staircase},
    {"Mod", Kind::Remainder},
    {"QuantizeLinear", Kind::Staircase},
    {"Round", Kind::Staircase},
    {"Shrink", Kind::Staircase},
    {"Sign", Kind::Staircase},
    {"ThresholdedRelu", Kind::Staircase},
    {"If", Kind::Hidden},
    {"Loop", Kind::Hidden},
    {"Bernoulli", Kind::Other},
    {"Multinomial", Kind::Other},
    {"BatchedNMSDynamic_TRT", Kind::Other},
    {"BatchedNMS_TRT", Kind::Other},
    {"EfficientNMS_TRT", Kind::Other},
    {"DynamicQuantizeLinear", Kind::Other},
    {"Equal", Kind::Equality},
    {"Hardmax", Kind::Other},
    {"MaxPool", Kind::Other, 1},
    {"NonMaxSuppression", Kind::Other},
    {"NonZero", Kind::Other},
    {"OneHot", Kind::Other},
};

const Chooser* chooser_of(const model::Node& node) {
  const auto* found = std::ranges::find(kChoosers, node.op_type, &Chooser::op_type);
  return found != std::end(kChoosers) && node.has_output(found->output) ? found : nullptr;
}

/// The choice that the node makes on these values of its operands.
Tensor replay(const model::Node& node, const std::string& choice,
              const std::vector<Operand>& operands, const Tensors& values) {
  model::Model single;
  single.graph.nodes = {node};
  single.graph.outputs = {{choice}};
  for (const Operand& operand : operands)
    single.graph.inputs.push_back({operand.name, operand.declared});
  return reference::evaluate(single, values).at(choice).to(DType::F64);
}

/// The choice when the first operand rises by `share` of its slack, and a bound falls by as much.
Tensor replay_shifted(const model::Node& node, const Flip& flip,
                      const std::vector<Operand>& operands, double share) {
  Tensors values;
  for (const Operand& operand : operands) values[operand.name] = operand.exact;
  for (size_t k = 0; k < std::min<size_t>(is_comparison(node) ? 2 : 1, operands.size()); ++k) {
    Tensor shifted = operands[k].slack.clone();
    const Tensor exact = operands[k].exact.to(DType::F64);
    std::ranges::transform(
        exact.values<double>(), shifted.values<double>(), shifted.values<double>().begin(),
        [&](double x, double slack) { return x + (k == 0 ? share : -share) * slack; });
    values[operands[k].name] = shifted;
  }
  return replay(node, flip.tensor, operands, values);
}

/// Each place must hold a different element, whose exact score is as good as the exact choice's.
bool ranks_alike(const Flip& flip, const Operand& scores) {
  const bool top_k = flip.node->op_type == "TopK";
  const int axis =
      reference::wrap_axis(flip.node->get<int64_t>("axis", top_k ? -1 : 0), scores.exact.rank());
  const Shape shape =
      top_k ? flip.exact.shape() : reference::with_extent(scores.exact.shape(), axis, 1);
  const reference::Rows values(scores.exact.to(DType::F64), {axis}), slacks(scores.slack, {axis});
  const reference::Rows exact(flip.exact.reshaped(shape), {axis}),
      got(flip.got.reshaped(shape), {axis});
  const bool any_order = top_k && flip.node->get<int64_t>("sorted", 1) == 0;
  const double sign = flip.node->get<int64_t>("largest", 1) != 0 ? -1 : 1;
  for (int64_t r = 0; r < values.count(); ++r) {
    const auto row = values.row(r);
    const auto picks = got.row<int64_t>(r);
    const std::set distinct(picks.begin(), picks.end());
    if (distinct.size() != picks.size() || *distinct.begin() < 0 ||
        *distinct.rbegin() >= values.length())
      return false;
    std::vector<int64_t> chosen(picks.begin(), picks.end());
    if (any_order) std::ranges::stable_sort(chosen, {}, [&](int64_t k) { return sign * row[k]; });
    for (size_t place = 0; place < chosen.size(); ++place) {
      const int64_t pick = chosen[place], best = exact.row<int64_t>(r)[place];
      const double slack = slacks.row(r)[pick] + slacks.row(r)[best];
      if (row[pick] != row[best] && !(std::abs(row[pick] - row[best]) <= slack)) return false;
    }
  }
  return true;
}

/// Counts the flipped elements by whether rounding is known to reach them.
///
/// Any slack at all reaches an element that lies exactly on an edge, yet rounding often cannot move
/// it: a maximum equals itself, a rectifier holds its zeros, and whole numbers are exact. So such
/// an element must have flipped in a draw too. The draws miss a few of those that can flip.
struct FlipCount {
  int64_t explained = 0;
  int64_t steady = 0;

  void add(bool is_on_edge, const ChoiceChanges& changes, size_t element) {
    const bool flipped_in_a_draw = element < changes.elements.size() && changes.elements[element];
    ++(is_on_edge && !flipped_in_a_draw ? steady : explained);
  }
  bool is_plausible() const { return steady <= (explained + 3) / 4; }
};

bool lies_between_steps(const Flip& flip, const std::vector<Operand>& operands,
                        const ChoiceChanges& changes) {
  constexpr double kTouch = 1e-6;
  const auto shifted = [&](double share) {
    return replay_shifted(*flip.node, flip, operands, share);
  };
  const Tensor low = shifted(-1), high = shifted(1), below = shifted(-kTouch),
               above = shifted(kTouch);
  const Tensor got = flip.got.to(DType::F64), exact = flip.exact.to(DType::F64);
  const bool rounds = merely_rounds(*flip.node);
  const double reach = 2 * largest_magnitude(operands[0].slack, HUGE_VAL);
  FlipCount count;
  for (int64_t i = 0; i < got.count(); ++i) {
    const auto at = [i](const Tensor& tensor) { return reference::reals(tensor)[i]; };
    if (same_value(at(got), at(exact))) continue;
    if (is_gate(*flip.node)) {
      // It must be on a branch that the slack reaches, give or take the rounding of the result.
      const double gap = std::min(std::abs(at(got) - at(low)), std::abs(at(got) - at(high)));
      if (!(gap <= reach + std::abs(at(got)) * unit_roundoff(DType::BF16))) return false;
      if ((at(low) == 0) == (at(high) == 0)) return false;
      continue;
    }
    const auto [least, most] = std::minmax({at(low), at(exact), at(high)});
    if (!(at(got) >= least && at(got) <= most)) return false;
    count.add(!rounds && at(below) != at(above), changes, i);
  }
  return count.is_plausible();
}

/// A cast to a truth value asks whether an element is zero, as a rectifier may have made it.
bool reaches_zero(const Flip& flip, const Operand& operand, const ChoiceChanges& changes) {
  const Tensor got = flip.got.to(DType::F64), exact = flip.exact.to(DType::F64);
  const Tensor values = operand.exact.to(DType::F64);
  FlipCount count;
  for (int64_t i = 0; i < got.count(); ++i) {
    const auto at = [i](const Tensor& tensor) { return reference::reals(tensor)[i]; };
    if (at(got) == at(exact)) continue;
    if (!(std::abs(at(values)) <= at(operand.slack))) return false;
    count.add(at(values) == 0, changes, i);
  }
  return count.is_plausible();
}

/// A maximum that loses its match passes it to a rival, so the matches may dwindle only as they did
/// in the draws.
bool keeps_its_matches(const Tensor& got, const Tensor& exact, const ChoiceChanges& changes) {
  const int64_t kept = std::ranges::count(got.values<double>(), 1.0);
  const int64_t right = std::ranges::count(exact.values<double>(), 1.0);
  const int64_t fewest = std::min(changes.fewest_true, right);
  return kept >= right - 2 * (std::max(changes.most_true, right) - fewest) &&
         (kept > 0 || fewest == 0);
}

bool matches_within_slack(const Flip& flip, const std::vector<Operand>& operands,
                          const ChoiceChanges& changes) {
  model::Node bound = *flip.node;
  bound.op_type = "Less";
  bound.opset = std::max(bound.opset, 13);
  const Tensor stays_below = replay_shifted(bound, flip, operands, 1);
  const Tensor can_be_below = replay_shifted(bound, flip, operands, -1);
  bound.op_type = "Greater";
  const Tensor stays_above = replay_shifted(bound, flip, operands, -1);
  const Tensor got = flip.got.to(DType::F64), exact = flip.exact.to(DType::F64);
  FlipCount count;
  for (int64_t i = 0; i < got.count(); ++i) {
    const auto at = [i](const Tensor& tensor) { return reference::reals(tensor)[i] != 0; };
    if (at(got) == at(exact)) continue;
    if (at(stays_below) || at(stays_above) || !at(can_be_below)) return false;
    count.add(at(exact), changes, i);
  }
  return count.is_plausible() && keeps_its_matches(got, exact, changes);
}

bool is_within_slack(const Operand& operand) {
  if (operand.got.shape() != operand.exact.shape()) return false;
  const Tensor got = operand.got.to(DType::F64), exact = operand.exact.to(DType::F64);
  for (int64_t i = 0; i < got.count(); ++i) {
    const double x = reference::reals(got)[i], y = reference::reals(exact)[i];
    const double slack = operand.slack.defined() ? reference::reals(operand.slack)[i] : 0;
    if (!same_value(x, y) && !(std::abs(x - y) <= slack)) return false;
  }
  return true;
}

FlipKind follows_from_own_operands(const Flip& flip, const std::vector<Operand>& operands) {
  Tensors values;
  bool all_known = true;
  for (const Operand& operand : operands) {
    if (operand.got.defined() && !is_within_slack(operand)) return FlipKind::Wrong;
    values[operand.name] = operand.got.defined() ? operand.got : operand.exact;
    all_known &= operand.got.defined() || !operand.slack.defined() ||
                 largest_magnitude(operand.slack, HUGE_VAL) == 0;
  }
  // Detections are not only chosen: their boxes are decoded, and their scores activated.
  constexpr double kRoundings = 8;
  const bool is_computed = gives_detections(*flip.node) && is_float(flip.exact.dtype());
  const double allowed = is_computed ? kRoundings * unit_roundoff(operands[0].declared) : 0;
  if (compare(flip.got, replay(*flip.node, flip.tensor, operands, values)).error <= allowed)
    return FlipKind::Tie;
  return all_known ? FlipKind::Wrong : FlipKind::Unknown;
}

bool ranks_inside(const model::Node& node) {
  return std::ranges::any_of(node.attributes, [](const auto& entry) {
    const auto* graph = std::get_if<std::shared_ptr<const model::Graph>>(&entry.second);
    return graph && std::ranges::any_of((*graph)->nodes, [](const model::Node& inner) {
             return inner.op_type == "NonMaxSuppression" || inner.op_type == "TopK" ||
                    ranks_inside(inner);
           });
  });
}

/// The operands of a choice inside a subgraph cannot be seen. So rounding must have changed that
/// choice in a draw, and the subject may take or leave only the elements that draws did.
bool differs_as_draws_do(const Flip& flip, const ChoiceChanges& changes) {
  FlipCount count;
  for (const int64_t index : disputed_indices(flip.got, flip.exact))
    ++(changes.disputed.contains(index) ? count.explained : count.steady);
  if (!changes.any || !count.is_plausible()) return false;
  if (!changes.disputed.empty() || flip.got.count() != flip.exact.count()) return true;
  // Only the order is in doubt, and only at the places where it changed in a draw.
  const Tensor got = flip.got.to(DType::F64), exact = flip.exact.to(DType::F64);
  for (int64_t i = 0; i < got.count(); ++i) {
    if (reference::reals(got)[i] != reference::reals(exact)[i]) count.add(true, changes, i);
  }
  return count.is_plausible();
}

bool is_within_reach(Kind kind, const Flip& flip, const std::vector<Operand>& operands,
                     const ChoiceChanges& changes) {
  if (flip.got.shape() != flip.exact.shape()) return false;
  if (kind == Kind::Ranking) return ranks_alike(flip, operands[0]);
  if (kind == Kind::Remainder) return wraps_within_slack(flip, operands);
  if (kind == Kind::Equality) return matches_within_slack(flip, operands, changes);
  if (flip.node->op_type.starts_with("Cast") && flip.exact.dtype() == DType::Bool)
    return reaches_zero(flip, operands[0], changes);
  return lies_between_steps(flip, operands, changes);
}

}  // namespace

std::string choice_of(const model::Node& node, DType operand, DType result) {
  if (requantizes(node)) return node.outputs.at(0);
  const Chooser* chooser = chooser_of(node);
  if (!chooser) return {};
  const bool hidden = chooser->kind == Kind::Hidden;
  if (hidden ? !is_integer(result) || !ranks_inside(node) : !is_float(operand)) return {};
  if (node.op_type == "CastLike" && is_float(result)) return {};
  if (node.op_type == "Cast") {
    const DType to = cast_type(node);
    if (is_float(to) && (to == operand || byte_size(to) > byte_size(operand))) return {};
  }
  return node.outputs[chooser->output];
}

bool merely_rounds(const model::Node& node) {
  return is_one_of(node, {"DynamicQuantizeLinear", "QuantizeLinear"}) ||
         is_one_of(node, {"com.microsoft.QuantizeLinear"}) || requantizes(node) ||
         (node.op_type == "Cast" && is_float(cast_type(node)));
}

bool quantizes(const model::Node& node) { return merely_rounds(node) && node.op_type != "Cast"; }

bool picks_elements(const model::Node& node) {
  if (merely_rounds(node)) return false;
  const Kind kind = chooser_of(node)->kind;
  return kind != Kind::Staircase && kind != Kind::Remainder;
}

int64_t count_wrong_codes(const Flip& flip, const std::vector<Operand>& operands) {
  if (flip.got.shape() != flip.exact.shape()) return std::max(flip.got.count(), flip.exact.count());
  if (requantizes(*flip.node)) return count_flips_off_midpoints(flip, operands);
  if (chooser_of(*flip.node)->kind != Kind::Staircase) return 0;
  const Tensor low = replay_shifted(*flip.node, flip, operands, -1),
               high = replay_shifted(*flip.node, flip, operands, 1), got = flip.got.to(DType::F64);
  int64_t count = 0;
  for (int64_t i = 0; i < got.count(); ++i) {
    const auto [least, most] = std::minmax(reference::reals(low)[i], reference::reals(high)[i]);
    count += reference::reals(got)[i] < least || reference::reals(got)[i] > most;
  }
  return count;
}

FlipKind judge_flip(const Flip& flip, const std::vector<Operand>& operands,
                    const ChoiceChanges& changes) {
  if (requantizes(*flip.node))
    return count_wrong_codes(flip, operands) == 0 ? FlipKind::Tie : FlipKind::Wrong;
  const Kind kind = chooser_of(*flip.node)->kind;
  if (kind == Kind::Other) return follows_from_own_operands(flip, operands);
  const bool is_tie = kind == Kind::Hidden ? differs_as_draws_do(flip, changes)
                                           : is_within_reach(kind, flip, operands, changes);
  return is_tie ? FlipKind::Tie : FlipKind::Wrong;
}

}  // namespace plumb::accuracy
