#include "accuracy/explain/diagnose.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "accuracy/explain/contribution.h"
#include "accuracy/explain/experiments.h"
#include "accuracy/verdict/choices.h"
#include "accuracy/verdict/compare.h"
#include "accuracy/verdict/nodes.h"
#include "core/fail.h"
#include "core/half.h"
#include "model/edit.h"

namespace plumb::accuracy {
namespace {

/// A node that multiplies the relative error of its operands by this much is worth naming.
constexpr double kMagnifies = 8;
/// Values past this are masks, whose overflow to infinity the planner has seen to.
constexpr double kMask = 1e37;

/// Goes through the values inside a faulty kernel, as far as they can be seen, to the first wrong
/// one.
Evidence narrow_down(const Trace& trace, size_t kernel, const Evidence& whole) {
  const Standard& standard = whole.standard;
  Tensors known = trace.known_before(kernel);
  const model::Graph& graph = whole.region.model.graph;
  std::vector<std::string> inner = tensors_from_inputs(graph);
  std::erase_if(inner, [&](const auto& name) {
    return known.contains(name) || !trace.judge().survey().contains(name);
  });
  if (inner.size() < 2) return whole;
  Tensors seen = trace.stored(kernel);
  seen.merge(trace.run().probe(inner, Recomputed::Omit));
  try {
    for (const std::string& name : inner) {
      if (!seen.contains(name)) continue;
      Region part = trace.region(known, {name});
      const Verdict verdict =
          Judge(part.model, part.inputs, standard).judge(seen, trace.run().probe);
      if (!verdict.passed())
        return {std::move(part), name, seen.at(name), verdict.tensors.at(name), standard};
      known[name] = seen.at(name);
    }
  } catch (const InputError&) {
    // The values seen do not fit together, which leaves the kernel as a whole.
    return whole;
  }
  return whole;
}

/// The nodes that compute floats from the region's inputs, or failing those, all that read them.
std::vector<const model::Node*> suspects_in(const model::Graph& graph, const Judge& judge) {
  const std::vector<std::string> live = tensors_from_inputs(graph);
  std::vector<const model::Node*> all, floats;
  for (const model::Node& node : graph.nodes) {
    if (node.outputs.empty() || std::ranges::count(live, node.outputs[0]) == 0) continue;
    all.push_back(&node);
    if (is_float(judge.declared_type(node.outputs[0])) || &node == &graph.nodes.back())
      floats.push_back(&node);
  }
  return all.empty() ? std::vector{&graph.nodes.back()} : floats;
}

/// The node that does the work: the only product, norm or reduction, or the last that computes.
const model::Node& principal(const std::vector<const model::Node*>& nodes) {
  for (const auto heavy : {is_product, is_norm, is_reduction}) {
    const auto matches = [&](const model::Node* node) { return heavy(*node); };
    const auto count = std::ranges::count_if(nodes, matches);
    if (count == 1) return **std::ranges::find_if(nodes, matches);
    if (count > 1) break;
  }
  const auto last = std::find_if(nodes.rbegin(), nodes.rend(),
                                 [](const model::Node* node) { return !keeps_elements(*node); });
  return last == nodes.rend() ? *nodes.back() : **last;
}

/// A guess that leads to an index out of range was not the cause.
std::optional<Diagnosis> unless_impossible(const std::function<std::optional<Diagnosis>()>& guess) {
  try {
    return guess();
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// Of the whole kernel: a value leaves the range some nodes before it is stored, and is seen to.
std::optional<Diagnosis> test_ranges(const Evidence& whole, DType kernel_type) {
  const DType storage =
      whole.standard.rounding.storage(whole.region.model.graph.nodes.back(), DType::F32);
  for (const DType type : std::set{storage, kernel_type, whole.own.dtype}) {
    if (!is_float(type) || type == DType::F64 || whole.own.shape != whole.own.exact_shape) continue;
    if (auto found = try_limited_range(whole, type)) return found;
  }
  return std::nullopt;
}

Diagnosis test_guesses(const Evidence& evidence, const model::Node& node) {
  const Comparison& own = evidence.own;
  if (own.shape != own.exact_shape)
    return {node.label, Cause::WrongKernel, fmt::format("'{}': {}", evidence.tensor, own.verdict)};
  if (auto found = try_other_attributes(evidence)) return *found;
  if (auto found = try_one_pass_variance(evidence)) return *found;
  const std::string gap =
      fmt::format("given its actual inputs, '{}' is wrong: {}", evidence.tensor, own.verdict);
  if (const auto precision = try_lower_precision(evidence)) {
    return {
        node.label, Cause::Rounding,
        fmt::format("{}, which is what computing it in {} would give", gap, to_string(*precision))};
  }
  return {node.label, Cause::WrongKernel, gap};
}

Diagnosis diagnose_fault(const Trace& trace, size_t kernel) {
  const Standard standard = trace.judge().standard().without_limits();
  const KernelError& faulty = trace.kernels()[kernel];
  const Evidence whole{trace.region(trace.known_before(kernel), {faulty.tensor}), faulty.tensor,
                       trace.stored(kernel).at(faulty.tensor), faulty.own, standard};
  if (auto found = unless_impossible([&] { return test_ranges(whole, faulty.kernel.precision); }))
    return *found;
  const Evidence evidence = narrow_down(trace, kernel, whole);
  const auto suspects = suspects_in(evidence.region.model.graph, trace.judge());
  const model::Node& node = principal(suspects);
  Diagnosis diagnosis =
      unless_impossible([&] {
        return test_guesses(evidence, node);
      }).value_or(Diagnosis{node.label, Cause::WrongKernel, evidence.own.verdict});
  if (diagnosis.cause == Cause::WrongKernel || diagnosis.cause == Cause::Rounding) {
    for (const model::Node* suspect : suspects) {
      if (suspect->label != diagnosis.node) diagnosis.suspects.push_back(suspect->label);
    }
  }
  return diagnosis;
}

/// How many times the relative error of its operands the node's result has, when all is rounded.
double magnification(const Judge& judge, const model::Node& node) {
  const auto result = judge.survey().find(node.outputs.empty() ? "" : node.outputs[0]);
  if (result == judge.survey().end() || !is_float(result->second.declared)) return 0;
  double operands =
      unit_roundoff(judge.standard().rounding.storage(node, result->second.declared)) / 2;
  for (const std::string& name : node.inputs) {
    if (judge.survey().contains(name))
      operands = std::max(operands, judge.survey().at(name).l2_floor);
  }
  return result->second.l2_floor / operands;
}

Cause cause_of_magnifying(const model::Graph& graph, const model::Node& node) {
  const model::Node* second = node.has_input(1) ? producer_of(graph, node.inputs[1]) : nullptr;
  if (is_norm(node) || (node.op_type == "Sub" && second && second->op_type == "ReduceMean"))
    return Cause::SmallVariance;
  if (!choice_of(node, DType::F32, DType::F32).empty() || node.op_type == "Where" ||
      node.op_type.starts_with("Gather"))
    return Cause::FlippedChoice;
  const bool sums = node.op_type == "Add" || node.op_type == "Sub" || node.op_type == "Sum" ||
                    is_product(node) || (is_reduction(node) && !node.op_type.ends_with("max"));
  return sums ? Cause::Cancellation : Cause::Rounding;
}

/// Of the kernel's nodes and those after them, the one that magnifies error most.
const model::Node* magnifier_after(const Trace& trace, size_t kernel) {
  const KernelError& source = trace.kernels()[kernel];
  const bool grows_later = source.contribution > 2 * source.own.l2_error;
  std::set<std::string> reached;
  const model::Node* worst = nullptr;
  double most = kMagnifies;
  for (const model::Node& node : trace.judge().model().graph.nodes) {
    const bool after = grows_later && std::ranges::any_of(node.inputs, [&](const auto& name) {
                         return !name.empty() && reached.contains(name);
                       });
    if (!after && std::ranges::count(trace.nodes(kernel), node.label) == 0) continue;
    reached.insert(node.outputs.begin(), node.outputs.end());
    if (const double times = magnification(trace.judge(), node); times > most) {
      most = times;
      worst = &node;
    }
  }
  return worst;
}

}  // namespace

Diagnosis diagnose_rounding(const Trace& trace, size_t kernel) {
  const KernelError& source = trace.kernels()[kernel];
  const Judge& judge = trace.judge();
  if (const model::Node* node = magnifier_after(trace, kernel)) {
    const Cause cause = cause_of_magnifying(judge.model().graph, *node);
    const char* why = cause == Cause::SmallVariance
                          ? "the deviation is small beside the mean, so it "
                      : cause == Cause::Cancellation  ? "its terms nearly cancel, so it "
                      : cause == Cause::FlippedChoice ? "a discrete choice flips, so it "
                                                      : "it ";
    return {node->label, cause,
            fmt::format("{}magnifies the rounding of its operands {:.0f} times", why,
                        magnification(judge, *node))};
  }
  const Region part = trace.region(trace.known_before(kernel), {source.tensor});
  return {principal(suspects_in(part.model.graph, judge)).label, Cause::Rounding,
          fmt::format("its own error, {:.2e}, is plain rounding in {}", source.own.error,
                      to_string(source.kernel.precision))};
}

Finding find_fault(const Trace& trace) {
  const Verdict& verdict = trace.verdict();
  const bool has_fault = verdict.has_fault();
  const std::vector<KernelError>& kernels = trace.kernels();
  for (size_t k = 0; k < kernels.size(); ++k) {
    if (kernels[k].own.passed) continue;
    Diagnosis diagnosis = diagnose_fault(trace, k);
    // A tensor can leave its type's range and do no harm: a mask, or a branch too small to count.
    const bool of_range = diagnosis.cause == Cause::Overflow || diagnosis.cause == Cause::Underflow;
    const bool harmless = !has_fault || kernels[k].contribution < verdict.l2_error() / 16;
    if (!of_range || !harmless) return {std::move(diagnosis), k, true};
  }
  const std::vector<size_t> order = by_contribution(kernels);
  if (!has_fault && !verdict.ties.empty()) {
    const Tie& tie = verdict.ties.front();
    return {{tie.node, Cause::FlippedChoice,
             fmt::format("{} of its choices differ from the exact ones, among candidates too close "
                         "to tell apart",
                         tie.count)}};
  }
  if (!order.empty()) return {diagnose_rounding(trace, order.front()), order.front(), has_fault};
  if (!has_fault) return {};
  if (verdict.passed()) {
    const std::string& ruined = verdict.doubts.begin()->first;
    const model::Node* node = producer_of(trace.truth().graph, ruined);
    return {{node ? node->label : ruined, Cause::Rounding, verdict.fault()}, kernels.size(), true};
  }
  // No kernel errs by itself, so the wrong output is one that no kernel was seen to store.
  const auto wrong =
      std::ranges::find_if(verdict.tensors, [](const auto& entry) { return !entry.second.passed; });
  const model::Node* node = producer_of(trace.truth().graph, wrong->first);
  return {{node ? node->label : wrong->first, Cause::WrongKernel, verdict.failure()},
          kernels.size(),
          true};
}

std::vector<std::string> nodes_too_large_for_fp16(const Trace& trace, Reach reach) {
  const model::Graph& graph = trace.judge().model().graph;
  std::set<std::string> narrowed;
  for (size_t k = 0; k < trace.kernels().size(); ++k) {
    for (const auto& [name, tensor] : trace.stored(k)) {
      if (tensor.dtype() == DType::F16) narrowed.insert(name);
    }
  }
  for (const model::Node& node : graph.nodes) {
    if (is_product(node)) narrowed.insert(node.inputs.begin(), node.inputs.end());
  }
  const Survey& survey = trace.judge().survey();
  const auto too_large = [&](const std::string& name) {
    const auto facts = survey.find(name);
    if (facts == survey.end() || (reach == Reach::Narrowed && !narrowed.contains(name)))
      return false;
    // With room to spare, since other inputs give other values.
    const double largest = facts->second.largest;
    return is_float(facts->second.declared) && largest > float_format(DType::F16).largest / 4 &&
           largest < kMask;
  };
  std::vector<std::string> labels;
  for (const model::Node& node : graph.nodes) {
    if (std::ranges::any_of(node.outputs, too_large) || std::ranges::any_of(node.inputs, too_large))
      labels.push_back(node.label);
  }
  return labels;
}

}  // namespace plumb::accuracy
