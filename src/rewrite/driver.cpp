#include <algorithm>
#include <iterator>

#include "core/fail.h"
#include "core/log.h"
#include "rewrite/rewrite.h"
#include "rewrite/rule.h"
#include "rewrite/sensitivity/sensitivity.h"
#include "rewrite/twins.h"

namespace plumb::rewrite {
namespace {

/// A patch that would stand for more source nodes than this is dropped. Without a limit, merging a
/// long chain link by link would take quadratic time and fill the journal.
constexpr size_t kMaxSources = 64;

/// Far more patches per node than rules can need, unless two of them undo each other.
constexpr int64_t kMaxPatchesPerNode = 256;

/// The strongest mark among the nodes that the patch stands for. A layer that takes over the
/// padding or scaling of its input is a layer still.
ir::Sensitivity sensitivity_of(const Patch& patch, const Node& root) {
  ir::Sensitivity mark = rewrite::sensitivity_of(root);
  for (const Node* node : patch.matched) {
    const ir::Sensitivity own = rewrite::sensitivity_of(*node);
    if (!protects_type_alone(own)) mark = std::max(mark, own);
  }
  return mark;
}

bool disturbs_sensitive_values(const Rule& rule, const Patch& patch, const Node& root) {
  return !rule.info.exact && !patch.as_written &&
         sensitivity_of(patch, root) >= ir::Sensitivity::Integers;
}

class Driver {
 public:
  Driver(ir::Graph& graph, const Target& target, Journal& journal)
      : graph_(graph),
        journal_(journal),
        site_{graph, target, [this](Node& node) { return twins_.find(node, graph_); },
              journal.uses_fp16(), journal.uses_halves()},
        patches_left_(kMaxPatchesPerNode * (graph.node_count() + 1)) {}

  void run(Stage stage) {
    stage_ = stage;
    simplified_ = stage != Stage::Simplify;
    while (sweep()) {
    }
  }

 private:
  using Position = std::list<Node>::iterator;

  /// Visits every node in order, and each new node as soon as it is made. A node is thus seen after
  /// its operands have settled; another sweep finds what losing a user has made possible.
  bool sweep() {
    poll(journal_.monitor());
    live_.resize(graph_.node_count());
    for (auto node = graph_.nodes().end(); node != graph_.nodes().begin();) enqueue(--node);
    bool changed = false;
    while (!worklist_.empty()) {
      Node* node = find(worklist_.back());
      worklist_.pop_back();
      if (node) changed |= visit(*node);
    }
    return changed;
  }

  void enqueue(Position node) {
    live_[node->id] = node;
    worklist_.push_back(node->id);
  }

  Node* find(int id) const { return live_[id] ? &**live_[id] : nullptr; }

  bool visit(Node& root) {
    if (root.is<ir::Parameter>() || root.outputs.empty()) return false;
    for (const Rule* rule : all_rules()) {
      if (rule->stage != stage_ && (rule->stage != Stage::Simplify || simplified_)) continue;
      const Match patch = rule->match(root, site_);
      if (!patch || disturbs_sensitive_values(*rule, *patch, root)) continue;
      // Constants do no work, so tidying them is nothing to switch off or to report.
      const bool silent = root.is<ir::Literal>();
      ir::Sources sources = root.sources;
      for (const Node* node : patch->matched) sources = ir::merged(sources, node->sources);
      if (!silent && (sources.size() > kMaxSources || !allows(*rule, *patch, sources))) continue;
      if (!silent) journal_.record(rule->info, sources, patch->detail);
      simplified_ = false;
      apply(*rule, *patch, root, std::move(sources));
      return true;
    }
    return false;
  }

  bool allows(const Rule& rule, const Patch& patch, const ir::Sources& sources) {
    return journal_.allows(rule.info, sources) &&
           (!patch.heir || (journal_.allows(rule.info, patch.heir->sources) &&
                            journal_.pinned(patch.heir->sources) == journal_.pinned(sources)));
  }

  void apply(const Rule& rule, const Patch& patch, Node& root, ir::Sources sources) {
    if (--patches_left_ < 0) fail<InternalError>("rule {} does not settle", rule.info.name);
    // With fusion off, sources are what tells one source operator's pieces from another's.
    if (patch.heir && journal_.fusion() &&
        patch.heir->sources.size() + sources.size() <= kMaxSources / 2)
      patch.heir->sources = ir::merged(patch.heir->sources, sources);

    const int first_new = graph_.node_count();
    const ir::Sensitivity mark = sensitivity_of(patch, root);
    Builder builder(graph_, &root, std::move(sources));
    const Values replacements = build(rule, patch, builder);
    const Values replaced = patch.replaced.empty() ? root.outputs : patch.replaced;
    ensure(replacements.size() == replaced.size(), "a patch replaces what it says it does");

    std::vector<int> doomed;
    live_.resize(graph_.node_count());
    auto added = *live_[root.id];
    for (int count = graph_.node_count() - first_new; count > 0; --count) {
      enqueue(--added);
      raise_sensitivity(*added, mark);
      doomed.push_back(added->id);
    }
    for (size_t k = 0; k < replaced.size(); ++k) {
      doomed.push_back(replaced[k]->producer->id);
      replace_checked(graph_, replaced[k], replacements[k], rule.info.name);
    }
    erase_unused(std::move(doomed));
  }

  static Values build(const Rule& rule, const Patch& patch, Builder& builder) {
    try {
      return patch.build(builder);
    } catch (const ModelError& error) {
      fail<InternalError>("rule {} built an invalid node: {}", rule.info.name, error.what());
    }
  }

  /// Erases those of the nodes that are dead, and all that only they used.
  void erase_unused(std::vector<int> candidates) {
    while (!candidates.empty()) {
      Node* node = find(candidates.back());
      candidates.pop_back();
      if (!node || !is_dead(graph_, *node)) continue;
      for (const Value* input : node->inputs) candidates.push_back(input->producer->id);
      live_[node->id].reset();
      twins_.forget(*node);
      graph_.erase(node);
    }
  }

  ir::Graph& graph_;
  Journal& journal_;
  Twins twins_;
  Site site_;
  int64_t patches_left_;
  Stage stage_ = Stage::Simplify;
  bool simplified_ = false;  ///< Nothing has changed since the simplifying rules last settled.
  std::vector<std::optional<Position>> live_;  ///< By id; empty once erased.
  std::vector<int> worklist_;                  ///< Ids, the next one last.
};

/// Gives a region the constants among its node's unchanging operands as literals, so that they can
/// be folded and packed there. Some, such as a looped LSTM's sliced weights, are constants only by
/// now.
void share_constants(const Node& node, ir::Graph& region) {
  const auto* loop = node.as<ir::Loop>();
  const auto body = std::ranges::find_if_not(region.nodes(), &Node::is<ir::Parameter>);
  Builder b(region, body == region.nodes().end() ? nullptr : &*body);
  for (size_t k = loop ? loop->carried : 1; k < node.inputs.size(); ++k) {
    Value* parameter = region.parameters()[loop ? k + 1 : k - 1];
    if (node.inputs[k]->constant() && node.inputs[k]->type == parameter->type)
      region.replace(parameter, b.literal(*node.inputs[k]->constant()));
  }
}

void remove_dead_nodes_everywhere(ir::Graph& graph) {
  remove_dead_nodes(graph);
  for (const Node& node : graph.nodes()) {
    for (const auto& region : node.regions) remove_dead_nodes_everywhere(*region);
  }
}

void apply_rules(ir::Graph& graph, const Target& target, Journal& journal) {
  Driver driver(graph, target, journal);
  for (const Stage stage :
       {Stage::Simplify, Stage::Raise, Stage::Fold, Stage::Restructure, Stage::Align})
    driver.run(stage);
  for (Node& node : graph.nodes()) {
    for (const auto& region : node.regions) {
      share_constants(node, *region);
      remove_dead_nodes(*region);
      apply_rules(*region, target, journal);
    }
  }
}

}  // namespace

void replace_checked(ir::Graph& graph, Value* from, Value* to, std::string_view author) {
  if (from->type != to->type)
    fail<InternalError>("{} replaced a {} of {}{} with {}{}", author, name_of(from->producer->op),
                        to_string(from->dtype()), to_string(from->dims()), to_string(to->dtype()),
                        to_string(to->dims()));
  graph.replace(from, to);
}

bool is_dead(const ir::Graph& graph, const Node& node) {
  return !node.is<ir::Parameter>() && !has_effects(node.op) &&
         std::ranges::all_of(node.outputs, [&](const Value* output) {
           return output->users.empty() && !graph.is_result(output);
         });
}

void remove_dead_nodes(ir::Graph& graph) {
  for (auto after = graph.nodes().end(); after != graph.nodes().begin();) {
    if (Node& node = *std::prev(after); is_dead(graph, node))
      graph.erase(&node);
    else
      --after;
  }
}

void optimize(ir::Graph& graph, const Target& target, Journal& journal) {
  remove_dead_nodes_everywhere(graph);
  mark_sensitive_values(graph);
  apply_rules(graph, target, journal);
}

std::vector<RuleInfo> rules() {
  std::vector<RuleInfo> infos;
  for (const Rule* rule : all_rules()) infos.push_back(rule->info);
  return infos;
}

}  // namespace plumb::rewrite
