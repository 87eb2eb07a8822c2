#include <algorithm>
#include <cmath>

#include "accuracy/explain/contribution.h"
#include "accuracy/report/flags.h"
#include "accuracy/verdict/compare.h"
#include "core/fail.h"
#include "core/text.h"
#include "report/format.h"
#include "report/table.h"

namespace plumb {
namespace {

using accuracy::shell_text;
using report::brief_list;
using report::Table;

constexpr size_t kContributorsShown = 5;
constexpr int kBarWidth = 32;

std::string figure(double value) { return value == 0 ? "0" : fmt::format("{:.2e}", value); }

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
  std::string title = fmt::format("\n'{}', {} {}: {}, {}\n", printable(name), to_string(c.dtype),
                                  to_string(c.shape), c.passed ? "passed" : "FAILED", c.verdict);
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
    table.add({name, figure(c.error), figure(c.floor), figure(c.l2_error),
               c.passed ? "passed" : "FAILED", c.verdict});
  }
  return table;
}

std::string ties_text(const std::vector<Tie>& ties) {
  std::vector<std::string> parts;
  for (const Tie& tie : ties) parts.push_back(fmt::format("{} at '{}'", tie.count, tie.node));
  return ties.empty() ? "" : "ties: " + brief_list(parts);
}

std::string check_text(const CheckResult& result) {
  Table cases({"shapes", ">error", "", ""});
  for (const CheckedCase& c : result.cases) {
    cases.add({report::shapes_text(c.shapes), figure(c.error), c.passed ? "passed" : "FAILED",
               c.passed ? ties_text(c.ties) : c.failure});
  }
  std::string text =
      fmt::format("Checked {} against float64\n{}", printable(result.subject), cases.text());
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
    table.add({std::to_string(i), k.kernel.kind, std::string(to_string(k.kernel.precision)),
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
  for (const Trial& trial : result.trials) {
    const std::string flags = shell_text(trial.flags);
    constexpr size_t kLongest = 100;
    table.add(
        {trial.cured ? "cure" : "no help",
         fmt::format(
             "{}   (tried: error {})",
             trial.cured || flags.size() <= kLongest ? flags : flags.substr(0, kLongest) + "...",
             figure(trial.error))});
  }
  const std::string title = result.first_fault
                                ? fmt::format("First fault: {}", *result.first_fault)
                                : "No fault: every kernel keeps to its rounding floor.";
  return fmt::format("\n{}\n{}", printable(title), table.text());
}

std::string explanation_text(const Explanation& result) {
  const std::string ties = ties_text(result.ties);
  return printable(fmt::format("Explained {} at {}\n", result.subject,
                               report::shapes_text(result.shapes))) +
         section("Kernels", kernels_table(result.kernels)) +
         section("Outputs", outputs_table(result.outputs)) +
         (ties.empty() ? "" : "  " + printable(ties) + "\n") +
         section("Largest contributions to the outputs' error",
                 contributors_table(result.kernels)) +
         conclusion(result);
}

}  // namespace

std::string to_text(const CheckResult& result) {
  std::string text = check_text(result);
  for (const CheckResult& other : result.others) text += "\n" + check_text(other);
  return text + nearest_text(result.nearest, !result.others.empty()) +
         (result.passed
              ? "\nPassed.\n"
              : "\nFailed. 'plumb explain', with the same arguments, looks for the cause.\n");
}

std::string to_text(const Explanation& result) {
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
