#include "accuracy/verdict/choices.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "accuracy/verdict/compare.h"
#include "accuracy/verdict/floor.h"
#include "accuracy/verdict/masks.h"
#include "model/edit.h"
#include "reference/array.h"
#include "reference/elementwise.h"
#include "reference/reference.h"

namespace plumb::accuracy {
namespace {

enum class Kind : uint8_t {
  Ranking,    ///< Gives the positions of the best scores.
  Staircase,  ///< Each element is a monotone function of its first operand's.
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
    {"Ceil", Kind::Staircase},
    {"Floor", Kind::Staircase},
    {"Greater", Kind::Staircase},
    {"GreaterOrEqual", Kind::Staircase},
    {"Less", Kind::Staircase},
    {"LessOrEqual", Kind::Staircase},
    {"QuantizeLinear", Kind::Staircase},
    {"Round", Kind::Staircase},
    {"Sign", Kind::Staircase},
    {"ThresholdedRelu", Kind::Staircase},
    {"If", Kind::Hidden},
    {"Loop", Kind::Hidden},
    {"Bernoulli", Kind::Other},
    {"Multinomial", Kind::Other},
    {"DynamicQuantizeLinear", Kind::Other},
    {"Equal", Kind::Other},
    {"Hardmax", Kind::Other},
    {"MaxPool", Kind::Other, 1},
    {"NonMaxSuppression", Kind::Other},
    {"NonZero", Kind::Other},
};

const Chooser* chooser_of(const model::Node& node) {
  const auto* found = std::ranges::find(kChoosers, node.op_type, &Chooser::op_type);
  return found != std::end(kChoosers) && node.has_output(found->output) ? found : nullptr;
}

/// The choice that the node makes on these values of its operands.
Tensor replay(const Flip& flip, const std::vector<Operand>& operands, const Tensors& values,
              int bits = 53) {
  model::Model single;
  single.graph.nodes = {*flip.node};
  single.graph.outputs = {{flip.tensor}};
  for (const Operand& operand : operands)
    single.graph.inputs.push_back({operand.name, operand.declared});
  const auto rounding = [bits](const auto&...) { return reference::Rounding{bits, bits}; };
  return reference::evaluate(single, values, {.rounding = rounding}).at(flip.tensor).to(DType::F64);
}

/// Each place must hold a different element, whose exact score is as good as the exact choice's.
bool ranks_alike(const Flip& flip, const Operand& scores) {
  const bool top_k = flip.node->op_type == "TopK";
  const int axis =
      reference::wrap_axis(flip.node->get<int64_t>("axis", top_k ? -1 : 0), scores.exact.rank());
  const Shape shape =
      top_k ? flip.exact.shape() : reference::with_extent(scores.exact.shape(), axis, 1);
  const reference::Rows values(scores.exact, {axis});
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
    std::vector<double> chosen;
    for (const int64_t pick : picks) chosen.push_back(row[pick]);
    if (any_order) std::ranges::stable_sort(chosen, {}, [&](double score) { return sign * score; });
    for (size_t place = 0; place < chosen.size(); ++place) {
      const double best = row[exact.row<int64_t>(r)[place]];
      const double slack = std::min(scores.slack_at(best), scores.slack_at(chosen[place]));
      if (chosen[place] != best && !(std::abs(chosen[place] - best) <= 2 * slack)) return false;
    }
  }
  return true;
}

bool lies_between_steps(const Flip& flip, const std::vector<Operand>& operands) {
  Tensors values;
  for (const Operand& operand : operands) values[operand.name] = operand.exact;
  const bool compares = flip.exact.dtype() == DType::Bool && operands.size() == 2;
  const double slack = operands[0].slack + (compares ? operands[1].slack : 0);
  const auto shifted = [&](double shift) {
    values[operands[0].name] = reference::add(operands[0].exact, Tensor::scalar(shift), 1);
    return replay(flip, operands, values);
  };
  const Tensor low = shifted(-slack), high = shifted(slack);
  const Tensor got = flip.got.to(DType::F64), exact = flip.exact.to(DType::F64);
  for (int64_t i = 0; i < got.count(); ++i) {
    const auto at = [i](const Tensor& tensor) { return reference::reals(tensor)[i]; };
    const auto [least, most] = std::minmax({at(low), at(exact), at(high)});
    if (!(at(got) >= least && at(got) <= most) && !(std::isnan(at(got)) && std::isnan(at(exact))))
      return false;
  }
  return true;
}

bool follows_from_own_operands(const Flip& flip, const std::vector<Operand>& operands) {
  Tensors values;
  for (const Operand& operand : operands) {
    values[operand.name] = operand.got.defined() ? operand.got : operand.exact;
    const Tensor &got = values[operand.name], &exact = operand.exact;
    const Comparison gap = compare(got, exact);
    if (std::isinf(gap.error) || gap.max_absolute > operand.mask_slack) return false;
    const Comparison rest = compare(without_masks(got, exact, operand.masks_begin),
                                    without_masks(exact, exact, operand.masks_begin));
    if (rest.max_absolute > operand.slack) return false;
  }
  return compare(flip.got, replay(flip, operands, values)).error == 0;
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

/// The operands of a choice inside a subgraph cannot be seen. So rounding alone must be able to
/// change that choice, and the subject must have chosen nearly the same elements.
bool is_unsettled(const Flip& flip, const std::vector<Operand>& operands, int bits) {
  const Tensor got = flip.got.to(DType::I64), exact = flip.exact.to(DType::I64);
  const std::multiset chosen(got.values<int64_t>().begin(), got.values<int64_t>().end());
  const std::multiset right(exact.values<int64_t>().begin(), exact.values<int64_t>().end());
  std::vector<int64_t> disputed;
  std::ranges::set_symmetric_difference(chosen, right, std::back_inserter(disputed));
  if (disputed.size() > 2 + right.size() / 8) return false;
  Tensors values;
  for (const Operand& operand : operands) values[operand.name] = operand.exact;
  // Down to the rounding that the margin allows.
  for (int coarser = 0; std::ldexp(1.0, coarser) <= kMargin; ++coarser) {
    if (compare(replay(flip, operands, values, bits - coarser), exact).error != 0) return true;
  }
  return false;
}

}  // namespace

std::string choice_of(const model::Node& node, DType operand, DType result) {
  const Chooser* chooser = chooser_of(node);
  if (!chooser) return {};
  const bool hidden = chooser->kind == Kind::Hidden;
  if (hidden ? !is_integer(result) || !ranks_inside(node) : !is_float(operand)) return {};
  if (node.op_type == "Cast") {
    const DType to = model::dtype_from_onnx(node.get<int64_t>("to")).value_or(operand);
    if (is_float(to) && (to == operand || byte_size(to) > byte_size(operand))) return {};
  }
  return node.outputs[chooser->output];
}

bool is_tie(const Flip& flip, const std::vector<Operand>& operands, int bits) {
  const Kind kind = chooser_of(*flip.node)->kind;
  if (kind == Kind::Other) return follows_from_own_operands(flip, operands);
  if (kind == Kind::Hidden) return is_unsettled(flip, operands, bits);
  if (flip.got.shape() != flip.exact.shape()) return false;
  return kind == Kind::Ranking ? ranks_alike(flip, operands[0])
                               : lies_between_steps(flip, operands);
}

}  // namespace plumb::accuracy
