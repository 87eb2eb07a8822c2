#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "rewrite/journal.h"
#include "rewrite/match.h"
#include "rewrite/target.h"

namespace plumb::rewrite {

/// A change that a rule proposes. Nothing happens to the graph unless the driver accepts it.
struct Patch {
  /// The nodes, besides the root, whose work it takes over. With the root's, their sources name the
  /// rewrite and go to the new nodes. Those that end up unused are erased.
  Nodes matched;
  /// Adds nodes just before the root, and gives a value equal to each of `replaced`.
  std::function<Values(Builder&)> build;
  /// The root's results, if empty. All their users must come after the root.
  Values replaced;
  std::string detail;
  /// An existing node that does the root's work from now on, and so takes its sources.
  Node* heir = nullptr;
  /// Though its rule is not exact, this patch rounds just where the model does, and so may touch
  /// sensitive values.
  bool as_written = false;
};
using Match = std::optional<Patch>;

/// The usual patch, which replaces the root's one result.
inline Patch replace_root(Nodes matched, std::function<Value*(Builder&)> build,
                          std::string detail = {}) {
  return {.matched = std::move(matched),
          .build = [build = std::move(build)](Builder& b) { return Values{build(b)}; },
          .detail = std::move(detail)};
}
inline Patch replace_root_with(Value* existing, Nodes matched = {}) {
  return replace_root(std::move(matched), [existing](Builder&) { return existing; });
}

/// What a rule may look at besides the root and its neighbours.
struct Site {
  const ir::Graph& graph;
  const Target& target;
  /// An earlier node with the same operator and operands as the root, or null.
  std::function<Node*(Node& root)> find_twin;
  /// Whether tensors that the model declares wider may end up in fp16.
  bool stores_fp16 = false;
  /// Whether the precision that is asked for is fp16 or bf16.
  bool stores_halves = false;

  bool has_one_reader(const Value* value) const { return rewrite::has_one_reader(graph, value); }
};

/// Stages run in this order, each until nothing matches, and Simplify's rules join every one. So
/// patterns are raised before folding can blur them, and operands are padded once they are final.
enum class Stage : uint8_t { Simplify, Raise, Fold, Restructure, Align };

struct Rule {
  RuleInfo info;
  Stage stage;
  Match (*match)(Node& root, const Site& site);
};

/// In the order in which they are tried on a node.
std::span<const Rule* const> all_rules();

/// Whether backends take an Attention of this type and these head sizes.
bool fits_attention_kernel(DType dtype, const Size& key_size, const Size& value_size);

/// Graph::replace, after checking that the types agree. `author` is named if they do not.
void replace_checked(ir::Graph& graph, Value* from, Value* to, std::string_view author);

bool is_dead(const ir::Graph& graph, const Node& node);
void remove_dead_nodes(ir::Graph& graph);

}  // namespace plumb::rewrite
