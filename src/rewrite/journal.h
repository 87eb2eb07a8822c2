#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "plumb/inspection.h"
#include "plumb/monitor.h"
#include "plumb/options.h"

namespace plumb::rewrite {

/// What a rule, or one of the planner's choices, declares about itself.
struct RuleInfo {
  std::string_view name;  ///< "fold-scale": public, since --disable takes it.
  /// Gives the same bits. Rules that do not are off when fusion is.
  bool exact = false;
  std::string_view summary;
};

/// The switches that every rewrite, fusion and layout choice obeys, and the log that they all go
/// in.
///
/// A rewrite's id is "rule@first..last" ("rule@node" for one): the labels of its first and last
/// source nodes. So switching one off renumbers nothing.
class Journal {
 public:
  /// `labels` are the source nodes', by id. Throws UsageError for a node precision that matches
  /// none.
  Journal(const BuildOptions& options, std::vector<std::string> labels, Monitor monitor = {});

  /// Whether the user has switched off the rule, this id or one of the nodes.
  bool is_switched_off(const RuleInfo& rule, const ir::Sources& sources);
  /// False if it is switched off, or if the rule changes rounding and either fusion is off or it
  /// would merge nodes that were given different precisions.
  bool allows(const RuleInfo& rule, const ir::Sources& sources);
  /// Entries with the same id are kept once.
  void record(const RuleInfo& rule, const ir::Sources& sources, std::string detail = {});

  /// The precision that the user gave these nodes (the widest), if any.
  std::optional<Precision> pinned(const ir::Sources& sources) const;

  /// Whether fp16 is asked for, anywhere.
  bool uses_fp16() const { return uses_fp16_; }
  /// Whether fp16 or bf16 is asked for, of the model as a whole.
  bool uses_halves() const { return uses_halves_; }
  bool fusion() const { return fusion_; }
  const Monitor& monitor() const { return monitor_; }
  const std::vector<RewriteInfo>& entries() const { return entries_; }
  std::vector<std::string> labels_of(const ir::Sources& sources) const;
  /// The patterns of BuildOptions::disable that have matched a rule, an id or a node.
  const std::set<std::string>& used_switches() const { return used_; }

 private:
  std::string id_of(const RuleInfo& rule, const ir::Sources& sources) const;

  bool fusion_;
  bool uses_fp16_;
  bool uses_halves_;
  std::vector<std::string> disable_;
  std::vector<std::string> labels_;
  std::vector<std::optional<Precision>> pins_;
  Monitor monitor_;
  std::vector<RewriteInfo> entries_;
  std::set<std::string> ids_;
  std::set<std::string> used_;
};

}  // namespace plumb::rewrite
