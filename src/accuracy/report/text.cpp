#include <algorithm>
#include <cmath>

#include "accuracy/explain/contribution.h"
#include "accuracy/report/flags.h"
#include "accuracy/report/losses.h"
#include "accuracy/verdict/compare.h"
#include "core/fail.h"
#include "core/text.h"
#include "report/format.h"
#include "report/table.h"

namespace plumb {
namespace {

using accuracy::shell_text;
using accuracy::verdict_of;
using report::brief_list;
using report::Table;

constexpr size_t kContributorsShown = 5;
constexpr size_t kCureFlagsShown = 6;
constexpr int kBarWidth = 32;

std::string figure(double value) { return value == 0 ? "0" : fmt::format("{:.2e}", value); }

const char* word_for(CheckVerdict verdict) {
  if (verdict == CheckVerdict::Passed) return "passed";
  return verdict == CheckVerdict::Failed ? "FAILED" : "INCONCLUSIVE";
}

std::string section(std::string_view title, const Table& table) {
  return table.empty() ? "" : fmt::format("\n{}\n{}", printable(title), table.text());
}

std::string index_text(const Shape& index) {
  std::vector<std::string> parts;
  for (const int64_t i : index) parts.push_back(std::to_string(i));
  return "[" + join(parts, ", ") + "]";
}

Table histogram_of(const Comparison& c) {
  Table table({"  error up to", ">values", "", ">share past it"});
  const auto count = static_cast<double>(element_count(c.shape));
  double past = count;
  for (size_t i = 0; i < c.histogram.size(); ++i) {
    if (c.histogram[i] == 0) continue;
    const auto in_bin = static_cast<double>(c.histogram[i]);
    past -= in_bin;
    const std::string edge =
        i < c.kThresholds.size() ? fmt::format("{:.0e}", c.kThresholds[i]) : "more";
    table.add({"  " + (i == 0 ? "0" : edge), std::to_string(c.histogram[i]),
               std::string(static_cast<size_t>(std::ceil(kBarWidth * in_bin / count)), '#'),
               fmt::format("{:.3g}%", 100 * past / count)});
  }
  return table;
}

std::string output_text(const std::string& name, const Comparison& c) {
  std::string title =
      fmt::format("\n'{}', {} {}: {}, {}\n", printable(name), to_string(c.dtype),
                  to_string(c.shape), word_for(verdict_of(c)), printable(c.verdict));
  if (c.unequal_count == 0) return title;
  Table table({"", ""});
  table.add({"error", fmt::format("{} (floor {})", figure(c.error), figure(c.floor))});
  table.add({"L2 error", fmt::format("{} (floor {})", figure(c.l2_error), figure(c.l2_floor))});
  table.add({"absolute", fmt::format("{} at most, {} on average", figure(c.max_absolute),
                                     figure(c.mean_absolute))});
  table.add({"relative", fmt::format("{} at most", figure(c.max_relative))});
  table.add({"cosine", fmt::format("{:.12f}", c.cosine)});
  table.add({"worst element", fmt::format("{} is {:.9g}, exactly {:.9g}", index_text(c.worst_index),
                                          c.worst_got, c.worst_exact)});
  if (c.worst_channel >= 0) table.add({"worst channel", std::to_string(c.worst_channel)});
  table.add({"NaN, Inf", fmt::format("{}, {} (exactly {}, {})", c.nan_count, c.inf_count,
                                     c.exact_nan_count, c.exact_inf_count)});
  return title + table.text() + histogram_of(c).text();
}

Table outputs_table(const std::map<std::string, Comparison>& outputs) {
  Table table({"", ">error", ">floor", ">L2 error", "", ""});
  for (const auto& [name, c] : outputs) {
    table.add({name, figure(c.error), figure(c.floor), figure(c.l2_error), word_for(verdict_of(c)),
               c.verdict});
  }
  return table;
}

std::string ties_text(const std::vector<Tie>& ties) {
  std::vector<std::string> parts;
  for (const Tie& tie : ties) parts.push_back(fmt::format("{} at '{}'", tie.count, tie.node));
  return ties.empty() ? "" : "ties: " + brief_list(parts);
}

std::string left_out_text(const std::vector<Shapes>& left_out) {
  if (left_out.empty()) return "";
  std::vector<std::string> shapes;
  std::ranges::transform(left_out, std::back_inserter(shapes), report::shapes_text);
  return printable(fmt::format("Left out for lack of time, unless you give more --seconds: {}\n",
                               brief_list(shapes)));
}

/// Why the first output that has this verdict has it.
std::string reason_for(CheckVerdict verdict, const std::map<std::string, Comparison>& outputs) {
  for (const auto& [name, c] : outputs) {
    if (verdict_of(c) == verdict) return printable(fmt::format("'{}': {}", name, c.verdict));
  }
  return "";
}

std::string last_line(const CheckResult& result) {
  if (result.verdict == CheckVerdict::Passed) return "Passed.";
  if (result.verdict == CheckVerdict::Failed)
    return "Failed. 'plumb explain', with the same arguments, looks for the cause.";
  std::string reason = reason_for(result.verdict, result.outputs);
  for (const CheckResult& other : result.others) {
    if (reason.empty()) reason = reason_for(result.verdict, other.outputs);
  }
  return fmt::format("Inconclusive, which is not a pass. {}.", reason);
}

std::string check_text(const CheckResult& result) {
  Table cases({"shapes", ">error", "", ""});
  for (const CheckedCase& c : result.cases) {
    cases.add({report::shapes_text(c.shapes), figure(c.error), word_for(c.verdict),
               c.passed ? ties_text(c.ties) : c.failure});
  }
  std::string text =
      fmt::format("Checked {} against float64\n{}", printable(result.subject), cases.text());
  text += left_out_text(result.left_out);
  // Of many tensors, a table says more than a page on each; the worst still gets its page.
  constexpr size_t kMostInFull = 4;
  if (result.outputs.size() <= kMostInFull) {
    for (const auto& [name, comparison] : result.outputs) text += output_text(name, comparison);
    return text;
  }
  const auto worst =
      std::ranges::min_element(result.outputs, accuracy::is_worse,
                               [](const auto& entry) -> const Comparison& { return entry.second; });
  return text + section("Tensors", outputs_table(result.outputs)) +
         output_text(worst->first, worst->second);
}

std::string nearest_text(const std::string& nearest, bool several) {
  if (!several) return "";
  return nearest.empty() ? "\nNeither is nearer the exact result.\n"
                         : fmt::format("\nNearest to the exact result: {}\n", printable(nearest));
}

Table kernels_table(const std::vector<KernelError>& kernels) {
  Table table({">#", "kind", "type", ">own error", ">its floor", ">inherited", "", "source nodes"});
  for (size_t i = 0; i < kernels.size(); ++i) {
    const KernelError& k = kernels[i];
    const auto measured = [&](double value) { return k.tensor.empty() ? "-" : figure(value); };
    table.add({std::to_string(i), k.kernel.kind, report::precision_text(k.kernel),
               measured(k.own.error), measured(k.own.floor), measured(k.inherited_error),
               k.own.passed ? "" : "FAULT", brief_list(k.kernel.sources)});
  }
  return table;
}

Table contributors_table(const std::vector<KernelError>& kernels) {
  Table table({">#", ">L2 error added", "", "source nodes"});
  const std::vector<size_t> order = accuracy::by_contribution(kernels);
  for (size_t i = 0; i < std::min(order.size(), kContributorsShown); ++i) {
    const KernelError& k = kernels[order[i]];
    table.add({std::to_string(order[i]), figure(k.contribution),
               k.contribution_measured ? "" : "(estimated)", brief_list(k.kernel.sources)});
  }
  return table;
}

/// The cure comes first. One too long to read is left to a file.
void add_trials(const std::vector<Trial>& trials, Table& table) {
  const auto add = [&](const char* title, const Trial& trial, size_t most_flags) {
    const size_t shown = std::min(trial.flags.size(), 2 * most_flags);
    const std::string more = shown < trial.flags.size()
                                 ? fmt::format(" and {} more", (trial.flags.size() - shown) / 2)
                                 : "";
    const std::string flags =
        shell_text({trial.flags.begin(), trial.flags.begin() + static_cast<int64_t>(shown)});
    table.add({title, fmt::format("{}{}   (tried: error {})", flags, more, figure(trial.error))});
    return more.empty();
  };
  if (!trials.empty() && trials.back().cured) {
    if (add("cure", trials.back(), kCureFlagsShown)) {
      table.add({"in Python", accuracy::python_text(trials.back().flags)});
    } else {
      table.add({"", "--save-cure FILE writes all of it, and --options FILE builds with it"});
    }
  }
  for (const Trial& trial : trials) {
    if (!trial.cured) add("no help", trial, 1);
  }
}

std::string first_line(const Explanation& result) {
  if (result.verdict == CheckVerdict::Passed) return "Passed.";
  if (result.metric && !result.metric->wrong_kernel) return "The kernels are right.";
  const std::string reason = reason_for(result.verdict, result.outputs);
  return fmt::format(
      "{}. {}.", result.verdict == CheckVerdict::Failed ? "Failed" : "Inconclusive",
      reason.empty() ? "A kernel is wrong, though no output fails on these inputs" : reason);
}

std::string conclusion(const Explanation& result) {
  const Diagnosis& diagnosis = result.diagnosis;
  Table table({"", ""});
  std::string cause(to_string(diagnosis.cause));
  std::ranges::replace(cause, '_', ' ');
  if (!result.first_fault && !diagnosis.node.empty()) table.add({"most error at", diagnosis.node});
  if (!diagnosis.node.empty()) table.add({"cause", fmt::format("{}: {}", cause, diagnosis.detail)});
  if (!diagnosis.suspects.empty())
    table.add({"or at", brief_list(diagnosis.suspects) + ", which cannot be seen apart from it"});
  if (result.culprit)
    table.add({"bisection", result.culprit->empty() ? "no single rewrite or tactic is to blame"
                                                    : *result.culprit});
  add_trials(result.trials, table);
  const std::string title = result.first_fault
                                ? fmt::format("First fault: {}", *result.first_fault)
                                : "No fault: every kernel keeps to its rounding floor.";
  return fmt::format("{}\n{}\n{}", first_line(result), printable(title), table.text());
}

std::string explanation_text(const Explanation& result) {
  const std::string ties = ties_text(result.ties);
  return conclusion(result) +
         printable(fmt::format("\nExplained {}, {}, at {}\n", result.model, result.subject,
                               report::shapes_text(result.shapes))) +
         section("Outputs", outputs_table(result.outputs)) +
         (ties.empty() ? "" : "  " + printable(ties) + "\n") +
         section("Largest contributions to the outputs' error",
                 contributors_table(result.kernels)) +
         section("Kernels", kernels_table(result.kernels));
}

}  // namespace

std::string to_text(const CheckResult& result) {
  if (result.metric) {
    return accuracy::task_text(*result.metric, result.subject, result.verdict) +
           section("Against float64, on the inputs that lose most", outputs_table(result.outputs));
  }
  std::string text = check_text(result);
  for (const CheckResult& other : result.others) text += "\n" + check_text(other);
  return text + nearest_text(result.nearest, !result.others.empty()) + "\n" + last_line(result) +
         "\n";
}

std::string to_text(const Explanation& result) {
  if (result.metric) {
    std::string task = accuracy::task_text(*result.metric, result.subject, result.verdict);
    // Where quantisation is the cause, the kernels' own errors say nothing more.
    if (result.diagnosis.cause == Cause::Quantization) return task;
    return task + "\nOn the inputs that lose most:\n" + explanation_text(result);
  }
  std::string text = explanation_text(result);
  for (const Explanation& other : result.others) text += "\n" + explanation_text(other);
  return text + nearest_text(result.nearest, !result.others.empty());
}

std::string to_text(const ToleranceResult& result) {
  Table table({"", ""});
  table.add({"error as first built", figure(result.initial_error)});
  table.add({"error now",
             fmt::format("{} (sets of inputs: {})", figure(result.error), result.search_inputs)});
  table.add({"on other inputs",
             result.validation_error
                 ? fmt::format("{} (sets of inputs: {})", figure(*result.validation_error),
                               result.validation_inputs)
                 : "unknown, since the search used every set; give more"});
  if (!result.widened.empty())
    table.add({"work kept wide", fmt::format("about {:.0f}%", 100 * result.widened_work)});
  table.add({"engines built", std::to_string(result.builds)});
  Table widened({"", "", ""});
  for (const WidenedNodes& group : result.widened)
    widened.add({brief_list(group.nodes), std::string(to_string(group.precision)), group.reason});
  if (!result.met)
    return fmt::format("Even fp32 misses the tolerance of {:g}.\n{}", result.tolerance,
                       table.text());
  return fmt::format("The tolerance of {:g} is met.\n{}{}", result.tolerance, table.text(),
                     section("Kept wide", widened));
}

std::string to_text(const Reduction& result) {
  if (!result.failed) return "The model does not fail, so there is nothing to reduce.\n";
  Table table({"", ""});
  table.add({"nodes", brief_list(result.nodes)});
  table.add({"inputs", report::shapes_text(accuracy::shapes_of(result.inputs))});
  table.add({"failure", result.failure});
  if (const auto flags = accuracy::flags_of(result.options); !flags.empty())
    table.add({"build with", shell_text(flags)});
  return fmt::format("Reduced {} nodes to {}.\n{}", result.original_nodes, result.nodes.size(),
                     table.text());
}

}  // namespace plumb
