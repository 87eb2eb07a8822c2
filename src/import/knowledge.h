#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "import/element.h"
#include "ir/graph.h"

namespace plumb::import {

/// What the host knows of the elements of small tensors.
///
/// Shape arithmetic is imported as ordinary nodes. This evaluates them on demand, over symbols,
/// when an operator needs the result as sizes; the nodes are then dead.
class Knowledge {
 public:
  /// Larger tensors are never evaluated.
  static constexpr int64_t kLargest = 4096;
  static bool is_small(const ir::Value& value, int64_t limit = kLargest);

  void define(ir::Value* value, const Dims& sizes);
  /// A region's parameter stands for a value outside it.
  void alias(ir::Value* parameter, ir::Value* outer) { aliases_[parameter] = outer; }

  /// The value must be small.
  const Elements& elements(ir::Value* value, const Settle& settle);

  /// The tensors that the value is computed from and of which nothing is known.
  std::vector<ir::Value*> unknown_sources(ir::Value* value) const;

 private:
  std::vector<ir::Value*> dependencies(ir::Value* value) const;
  Elements derive(ir::Value* value, const Settle& settle) const;
  std::optional<Elements> evaluate(const ir::Node& node, const Settle& settle) const;
  Elements arithmetic(const ir::Node& node, const Settle& settle) const;
  std::optional<Elements> reduced(const ir::Node& node, const Settle& settle) const;
  std::optional<Elements> moved(const ir::Node& node) const;

  std::unordered_map<ir::Value*, Elements> table_;
  std::unordered_map<ir::Value*, ir::Value*> aliases_;
};

}  // namespace plumb::import
