#include "rewrite/journal.h"

#include <algorithm>

#include "core/fail.h"
#include "core/log.h"
#include "core/text.h"
#include "rewrite/rewrite.h"

namespace plumb::rewrite {
namespace {

int width_of(Precision precision) {
  switch (precision) {
    case Precision::BF16: return 0;
    case Precision::FP16: return 1;
    case Precision::Declared: return 2;
    case Precision::TF32: return 3;
    case Precision::BF16X3: return 4;
    case Precision::FP16X3: return 5;
    case Precision::INT8:
    case Precision::FP8:
    case Precision::FP32: break;
  }
  return 6;
}

}  // namespace

Journal::Journal(const BuildOptions& options, std::vector<std::string> labels, Monitor monitor)
    : fusion_(options.fusion),
      uses_fp16_(options.precision == Precision::FP16),
      uses_halves_(uses_fp16_ || options.precision == Precision::BF16),
      disable_(options.disable),
      labels_(std::move(labels)),
      pins_(labels_.size()),
      monitor_(std::move(monitor)) {
  for (const NodePrecision& pin : options.node_precisions) {
    uses_fp16_ |= pin.precision == Precision::FP16;
    bool matched = false;
    for (size_t id = 0; id < labels_.size(); ++id) {
      if (!glob_match(pin.nodes, labels_[id])) continue;
      pins_[id] = pin.precision;
      matched = true;
    }
    if (!matched)
      fail<UsageError>("a precision is given for '{}', but no node has such a name{}",
                       printable(pin.nodes), suggestion(pin.nodes, labels_));
  }
  // Naming a rule or a node is no mistake just because nothing would have rewritten it.
  for (const std::string& pattern : disable_) {
    const auto matches = [&](std::string_view text) { return glob_match(pattern, text); };
    if (std::ranges::any_of(labels_, matches) ||
        std::ranges::any_of(rules(), matches, &RuleInfo::name))
      used_.insert(pattern);
  }
}

bool Journal::is_switched_off(const RuleInfo& rule, const ir::Sources& sources) {
  bool off = false;
  for (const std::string& pattern : disable_) {
    const auto names_node = [&](int32_t id) { return glob_match(pattern, labels_.at(id)); };
    if (glob_match(pattern, rule.name) || glob_match(pattern, id_of(rule, sources)) ||
        std::ranges::any_of(sources, names_node)) {
      used_.insert(pattern);
      off = true;
    }
  }
  return off;
}

bool Journal::allows(const RuleInfo& rule, const ir::Sources& sources) {
  if (is_switched_off(rule, sources)) return false;
  const auto pinned_alike = [&](int32_t id) { return pins_.at(id) == pins_.at(sources.front()); };
  return rule.exact || (fusion_ && std::ranges::all_of(sources, pinned_alike));
}

void Journal::record(const RuleInfo& rule, const ir::Sources& sources, std::string detail) {
  std::string id = id_of(rule, sources);
  if (!ids_.insert(id).second) return;
  log(monitor_, LogLevel::Verbose, "{}{}{}", id, detail.empty() ? "" : ": ", detail);
  entries_.push_back(
      {std::move(id), std::string(rule.name), labels_of(sources), rule.exact, std::move(detail)});
}

std::optional<Precision> Journal::pinned(const ir::Sources& sources) const {
  std::optional<Precision> widest;
  for (const int32_t id : sources)
    if (const auto& pin = pins_.at(id); pin && (!widest || width_of(*pin) > width_of(*widest)))
      widest = pin;
  return widest;
}

std::vector<std::string> Journal::labels_of(const ir::Sources& sources) const {
  std::vector<std::string> labels;
  labels.reserve(sources.size());
  for (const int32_t id : sources) labels.push_back(labels_.at(id));
  return labels;
}

std::string Journal::id_of(const RuleInfo& rule, const ir::Sources& sources) const {
  std::string id(rule.name);
  if (!sources.empty()) id += "@" + labels_.at(sources.front());
  if (sources.size() > 1) id += ".." + labels_.at(sources.back());
  return id;
}

}  // namespace plumb::rewrite
