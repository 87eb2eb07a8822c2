#include "runtime/engine/switches.h"

#include <algorithm>

#include "backend/backend.h"
#include "core/fail.h"
#include "core/log.h"
#include "core/text.h"
#include "plan/choices.h"
#include "rewrite/rewrite.h"

namespace plumb::runtime {
namespace {

using Names = std::vector<std::string>;

/// Adds the labels of all nodes inside those that match.
void collect_inside(const model::Graph& graph, const std::string& glob, bool inside,
                    Names& labels) {
  for (const model::Node& node : graph.nodes) {
    const bool matches = glob_match(glob, node.label);
    if (inside && !matches) labels.push_back(node.label);
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* body = std::get_if<std::shared_ptr<const model::Graph>>(&attribute))
        collect_inside(**body, glob, inside || matches, labels);
    }
  }
}

Names nodes_inside(const model::Model& model, const std::string& glob) {
  Names labels;
  collect_inside(model.graph, glob, false, labels);
  return labels;
}

bool matches_any(std::string_view glob, const Names& names) {
  return std::ranges::any_of(names, [&](const auto& name) { return glob_match(glob, name); });
}

void check_tactic_switch(const std::string& text, const Names& labels, bool has_tactics,
                         const Monitor& monitor) {
  const size_t at = text.find('@');
  if (const std::string node = text.substr(at + 1); at != text.npos && !matches_any(node, labels))
    fail<UsageError>("cannot disable '{}': no node has such a name{}", text,
                     suggestion(node, labels));
  if (!has_tactics)
    log(monitor, LogLevel::Warning, "'{}' changes nothing: the CPU runs each kernel one way", text);
}

}  // namespace

BuildOptions reaching_into_subgraphs(const model::Model& model, BuildOptions options) {
  std::vector<NodePrecision> pins;
  for (const NodePrecision& pin : options.node_precisions) {
    pins.push_back(pin);
    for (std::string& label : nodes_inside(model, pin.nodes))
      pins.push_back({std::move(label), pin.precision});
  }
  options.node_precisions = std::move(pins);
  for (const std::string& glob : Names(options.disable))
    std::ranges::move(nodes_inside(model, glob), std::back_inserter(options.disable));
  return options;
}

BuildOptions with_float_precisions(BuildOptions options) {
  const auto is_eight_bits = [](Precision precision) {
    return precision == Precision::INT8 || precision == Precision::FP8;
  };
  std::erase_if(options.node_precisions,
                [&](const NodePrecision& pin) { return is_eight_bits(pin.precision); });
  if (!is_eight_bits(options.precision)) return options;
  const std::string& device = options.device;
  const bool for_gpu = device.starts_with("cuda") || device == "cpu:gpu-plan" ||
                       (device == "auto" && backend::cuda_device_count() > 0);
  options.precision = for_gpu ? Precision::FP16 : Precision::FP32;
  return options;
}

void check_switches(const BuildOptions& options, const rewrite::Journal& journal,
                    const Names& labels, bool has_tactics, const Monitor& monitor) {
  Names rules;
  for (const auto& list : {rewrite::rules(), plan::choices()}) {
    for (const rewrite::RuleInfo& rule : list) rules.emplace_back(rule.name);
  }
  for (const std::string& text : options.disable) {
    if (text.starts_with("tactic:")) {
      check_tactic_switch(text, labels, has_tactics, monitor);
      continue;
    }
    if (journal.used_switches().contains(text) || matches_any(text, rules) ||
        matches_any(text, labels))
      continue;
    const std::string rule = text.substr(0, text.find('@'));
    if (!matches_any(rule, rules)) {
      fail<UsageError>(
          "cannot disable '{}': it is no rule, rewrite or node (`plumb inspect` lists them){}",
          text, suggestion(rule, rules));
    }
    log(monitor, LogLevel::Warning, "no rewrite has the id '{}'", text);
  }
}

}  // namespace plumb::runtime
