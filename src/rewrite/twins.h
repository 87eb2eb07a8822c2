#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace plumb::rewrite {

/// Finds nodes that compute the same thing, in constant time.
class Twins {
 public:
  /// An earlier node equal to `node` among those seen so far, or null. If null, it remembers
  /// `node`.
  ir::Node* find(ir::Node& node, const ir::Graph& graph);
  /// Must be called before a node is erased.
  void forget(const ir::Node& node);

 private:
  std::unordered_multimap<size_t, ir::Node*> by_hash_;
  /// By node id, the hash that it was filed under. Its operands may have changed since.
  std::vector<std::optional<size_t>> filed_;
};

}  // namespace plumb::rewrite
