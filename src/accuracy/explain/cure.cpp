#include "accuracy/explain/cure.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "accuracy/check/check.h"
#include "accuracy/explain/contribution.h"
#include "accuracy/report/flags.h"
#include "accuracy/verdict/nodes.h"
#include "core/fail.h"
#include "core/log.h"
#include "core/text.h"
#include "runtime/engine/globs.h"

namespace plumb::accuracy {
namespace {

using Names = std::vector<std::string>;

constexpr size_t kMostSwitchesTried = 8;
constexpr size_t kMostKernelsWidened = 4;
/// A cure names up to this many nodes one by one.
constexpr size_t kMostNodesNamed = 3;
constexpr size_t kMostGlobs = 6;

Names united(Names names, const Names& more) {
  for (const std::string& name : more) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

/// What the same node of each of a network's blocks has in common.
std::string without_digits(std::string label) {
  std::erase_if(label, [](unsigned char c) { return std::isdigit(c); });
  return label;
}

/// Globs that match the wanted nodes and none of `spared`.
Names globs_sparing(const Names& wanted, const Names& spared) {
  Names labels = wanted;
  labels.insert(labels.end(), spared.begin(), spared.end());
  std::vector<bool> chosen(wanted.size(), true);
  chosen.resize(labels.size());
  // With nothing to spare one star would do, and would say nothing of where the fault is.
  return spared.empty() ? wanted : runtime::covering_globs(labels, chosen);
}

/// Globs for the nodes. They may take in others that cost next to nothing in fp32. They take in a
/// product only if they would be many otherwise, and most blocks have that product widened anyway.
Names globs_for(const Names& nodes, const model::Model& model) {
  if (nodes.size() <= kMostNodesNamed) return nodes;
  const std::set<std::string> wanted(nodes.begin(), nodes.end());
  Names spared;
  std::map<std::string, int> majority;
  for (const model::Node* node : model::all_nodes(model)) {
    if (!is_product(*node)) continue;
    majority[without_digits(node->label)] += wanted.contains(node->label) ? 1 : -1;
    if (!wanted.contains(node->label)) spared.push_back(node->label);
  }
  Names globs = globs_sparing(nodes, spared);
  if (globs.size() <= kMostGlobs) return globs;
  std::erase_if(spared,
                [&](const std::string& label) { return majority[without_digits(label)] > 0; });
  return std::min(globs, globs_sparing(nodes, spared),
                  [](const Names& a, const Names& b) { return a.size() < b.size(); });
}

std::optional<std::string> tactic_switch(const KernelInfo& kernel) {
  const bool competes =
      kernel.kind == "conv" || kernel.kind == "matmul" || kernel.kind == "attention";
  if (!competes || kernel.tactic.empty() || kernel.sources.empty()) return std::nullopt;
  return fmt::format("tactic:{}@{}", kernel.tactic, kernel.sources.front());
}

}  // namespace

Trial CureSearch::disabling(const Names& switches) const {
  Trial trial{.options = engine_.options()};
  for (const std::string& name : switches) {
    trial.options.disable.push_back(name);
    trial.flags.insert(trial.flags.end(), {"--disable", name});
  }
  return trial;
}

Trial CureSearch::widening(const Names& nodes) const {
  Trial trial{.options = engine_.options()};
  for (const std::string& node : globs_for(nodes, *engine_.model().source())) {
    trial.options.node_precisions.push_back({node, Precision::FP32});
    trial.flags.insert(trial.flags.end(), {"--node-precision", node + "=fp32"});
  }
  return trial;
}

std::vector<Trial> CureSearch::precision_cures() const {
  const bool overflow = finding_.diagnosis.cause == Cause::Overflow;
  Names nodes{finding_.diagnosis.node};
  std::vector<Trial> trials{
      widening(overflow ? nodes_too_large_for_fp16(trace_, Reach::Narrowed) : nodes)};
  const auto widen_too = [&](const Names& more) {
    trials.push_back(widening(nodes = united(nodes, more)));
  };
  widen_too(trace_.nodes(finding_.kernel));
  for (const model::Node& node : trace_.truth().graph.nodes) {
    const auto stored = [&](const std::string& name) {
      return trace_.stored(finding_.kernel).contains(name);
    };
    if (std::ranges::any_of(node.inputs, stored)) nodes = united(nodes, {node.label});
  }
  widen_too({});
  if (overflow) widen_too(nodes_too_large_for_fp16(trace_, Reach::All));
  const std::vector<size_t> order = by_contribution(trace_.kernels());
  Names largest;
  for (size_t i = 0; i < std::min(order.size(), kMostKernelsWidened); ++i)
    largest = united(largest, trace_.nodes(order[i]));
  widen_too(largest);
  for (const Precision precision : {Precision::BF16, Precision::FP32}) {
    if (precision == engine_.options().precision || (precision == Precision::BF16 && !overflow))
      continue;
    Trial& trial = trials.emplace_back(
        Trial{{"--precision", std::string(to_string(precision))}, engine_.options()});
    trial.options.precision = precision;
  }
  return trials;
}

Names CureSearch::switches_at(const Names& nodes) const {
  Names switches;
  if (const auto tactic = tactic_switch(trace_.kernels()[finding_.kernel].kernel))
    switches.push_back(*tactic);
  std::vector<RewriteInfo> rewrites = engine_.inspect(shapes_of(trace_.run().inputs)).rewrites;
  std::ranges::stable_sort(rewrites, {}, &RewriteInfo::exact);
  for (const RewriteInfo& rewrite : rewrites) {
    const bool touches =
        std::ranges::find_first_of(rewrite.sources, nodes) != rewrite.sources.end();
    if (touches && switches.size() < kMostSwitchesTried) switches.push_back(rewrite.id);
  }
  return switches;
}

std::vector<Trial> CureSearch::switch_cures() const {
  const std::string& node = finding_.diagnosis.node;
  std::vector<Trial> trials;
  for (const std::string& name : switches_at({node})) trials.push_back(disabling({name}));
  trials.push_back(disabling({node}));
  if (engine_.options().fusion)
    trials.emplace_back(Trial{{"--no-fusion"}, engine_.options()}).options.fusion = false;
  return trials;
}

Standard CureSearch::standard_of(const Engine& engine) const {
  return {trace_.truth(), engine.options(), options_, trace_.judge().standard().monitor};
}

bool CureSearch::passes_every_case(const Engine& engine) const {
  if (has_one_case(engine_, options_)) return true;
  const Standard standard = standard_of(engine);
  bool passed = true;
  for_each_case(engine_, options_, standard.monitor, [&](const Tensors& inputs) {
    const Run run = run_engine(engine, inputs, options_.reference_model.has_value());
    return passed = !judge_run(trace_.truth(), run, standard).has_fault();
  });
  return passed;
}

Trial CureSearch::attempt(Trial trial, Scope scope) {
  const Standard& standard = trace_.judge().standard();
  log(standard.monitor, LogLevel::Verbose, "trying {}", shell_text(trial.flags));
  try {
    const Engine engine =
        build(engine_.model(), trial.options, {.cancelled = standard.monitor.cancelled});
    const Run run = run_engine(engine, trace_.run().inputs);
    Verdict verdict = trace_.judge().judge(run.outputs, run.probe);
    // The faulty engine's floor may be too high to say anything; the new engine has its own.
    if (!verdict.has_fault() && !verdict.doubts.empty())
      verdict = judge_run(trace_.truth(), run, standard_of(engine));
    trial.error = verdict.error();
    trial.cured =
        !verdict.has_fault() && std::ranges::all_of(verdict.doubts, [](const auto& entry) {
          return entry.second.cause == InconclusiveCause::EmptyOutput;
        });
    // The outputs did not show the fault before either, so only the kernels can tell.
    if (trial.cured && !trace_.verdict().has_fault()) {
      const Trace again(trace_.truth(), run, standard, standard.without_limits());
      trial.cured = std::ranges::all_of(
          again.kernels(), [](const KernelError& kernel) { return kernel.own.passed; });
    }
    if (trial.cured && scope == Scope::EveryCase) trial.cured = passes_every_case(engine);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    log(standard.monitor, LogLevel::Verbose, "that cannot be done: {}", error.what());
    trial.error = HUGE_VAL;
  }
  return trial;
}

std::vector<Trial> CureSearch::find_cure() {
  if (finding_.kernel >= trace_.kernels().size()) return {};
  const KernelError& kernel = trace_.kernels()[finding_.kernel];
  const Cause cause = finding_.diagnosis.cause;
  const bool misbehaves =
      !kernel.own.passed && cause != Cause::Overflow && cause != Cause::Underflow;
  std::vector<Trial> candidates = misbehaves ? switch_cures() : precision_cures();
  if (misbehaves) candidates.push_back(widening(trace_.nodes(finding_.kernel)));
  if (!misbehaves && !kernel.own.passed)
    std::ranges::move(switch_cures(), std::back_inserter(candidates));

  std::vector<Trial> trials;
  for (const Trial& candidate : candidates) {
    if (candidate.flags.empty() || std::ranges::count(trials, candidate.flags, &Trial::flags) > 0)
      continue;
    report_progress(trace_.judge().standard().monitor, "trying cures", trials.size(),
                    candidates.size());
    if (trials.emplace_back(attempt(candidate, Scope::EveryCase)).cured) break;
  }
  return trials;
}

std::optional<Trial> CureSearch::bisect() {
  const Inspection inspection = engine_.inspect(shapes_of(trace_.run().inputs));
  Names switches;
  for (const RewriteInfo& rewrite : inspection.rewrites) switches.push_back(rewrite.id);
  // The last rewrites go first: disabling one of those leaves the ones before it as they were.
  std::ranges::reverse(switches);
  Names tactics;
  for (const KernelInfo& kernel : inspection.kernels) {
    if (const auto tactic = tactic_switch(kernel)) tactics.push_back(*tactic);
  }
  Trial last;
  const auto cures = [&](const Names& off) {
    return (last = attempt(disabling(off), Scope::ThisCase)).cured;
  };
  // Disabling many rewrites at once adds rounding of its own, which can hide a cure. So those at
  // the fault are tried first, one by one.
  if (finding_.kernel < trace_.kernels().size()) {
    for (const std::string& name : switches_at(trace_.nodes(finding_.kernel))) {
      if (cures({name})) return last;
    }
  }
  // Apart, since a kernel that a rewrite made has no tactic to disable once the rewrite is off.
  if (bisect_switches(tactics, cures) || bisect_switches(switches, cures)) return last;
  return std::nullopt;
}

std::optional<std::string> bisect_switches(const Names& switches,
                                           const std::function<bool(const Names&)>& cures) {
  if (switches.empty() || !cures(switches)) return std::nullopt;
  size_t fails = 0, works = switches.size();
  while (works - fails > 1) {
    const size_t middle = (fails + works) / 2;
    (cures({switches.begin(), switches.begin() + static_cast<int64_t>(middle)}) ? works : fails) =
        middle;
  }
  return cures({switches[fails]}) ? std::optional(switches[fails]) : std::nullopt;
}

}  // namespace plumb::accuracy
