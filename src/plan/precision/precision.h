#pragma once

#include <optional>
#include <vector>

#include "plan/precision/range_risk.h"
#include "rewrite/journal.h"

namespace plumb::plan {

/// The type that arithmetic on a value of this type is done in.
inline DType compute_type(DType type) { return is_half(type) ? DType::F32 : type; }

/// Which type each value would be stored in, and each matrix kernel's operands taken in.
class Precisions {
 public:
  Precisions(const ir::Graph& graph, Precision precision, const Surroundings& surroundings,
             rewrite::Journal& journal);

  const Risks& risks() const { return *risks_; }

  DType stored(const ir::Value& value) const { return values_[value.id].type; }
  /// Why the value is stored wider than its precision asks.
  Risk kept_wide(const ir::Value& value) const { return values_[value.id].risk; }

  /// Of a Conv, MatMul or Attention.
  DType operands(const ir::Node& node) const { return nodes_[node.id].operands; }
  bool allows_tf32(const ir::Node& node) const { return nodes_[node.id].mode == Precision::TF32; }

  /// Whether the user asked this node, by name, to round to a half type. Fusing it with a reader of
  /// another precision would drop that rounding.
  bool must_round_before(const ir::Node& node, const ir::Node& reader) const;

 private:
  struct NodeChoice {
    Precision mode = Precision::Declared;
    bool pinned = false;
    DType operands = DType::F32;
  };
  struct ValueChoice {
    DType type = DType::F32;
    Risk risk = Risk::None;
  };

  bool guards(const ir::Node& node, rewrite::Journal& journal) const;
  void choose_operands(const ir::Node& node, rewrite::Journal& journal);
  ValueChoice choose_stored(const ir::Graph& graph, const ir::Value& value, Risk risk,
                            rewrite::Journal& journal) const;
  bool has_wide_reader(const ir::Value& value) const;

  std::optional<Risks> risks_;
  std::vector<NodeChoice> nodes_;
  std::vector<ValueChoice> values_;
};

}  // namespace plumb::plan
