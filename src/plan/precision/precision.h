#pragma once

#include <optional>
#include <vector>

#include "plan/precision/range_risk.h"
#include "rewrite/journal.h"

namespace plumb::plan {

/// The type that arithmetic on a value of this type is done in.
inline DType compute_type(DType type) { return is_half(type) ? DType::F32 : holding_type(type); }

/// How a kernel has to compute a value. The default is in fp32 or wider, fused as the device likes.
struct Evaluation {
  bool as_written = false;
  /// In float64 and then rounded, so that every device gives the bits that folding does.
  bool correctly_rounded = false;
  /// Rounded even where it is not stored, so that all who read it see one value.
  std::optional<DType> rounded_to;
};

/// Which type each value would be stored in, and each matrix kernel's operands taken in.
class Precisions {
 public:
  Precisions(const ir::Graph& graph, Precision precision, const Surroundings& surroundings,
             rewrite::Journal& journal);

  /// For the regions of an If or a Loop.
  Surroundings around(const ir::Node& node) const;

  DType stored(const ir::Value& value) const { return values_[value.id].type; }
  /// Why the value is stored wider than its precision asks; empty if it is not.
  std::string_view kept_wide(const ir::Value& value) const { return values_[value.id].reason; }
  Evaluation evaluation(const ir::Value& value) const;

  /// The type in which a parameter or a result of this graph is passed.
  DType at_border(const ir::Value& value) const;
  /// The same for an operand or a result of a step that the host carries out.
  DType at_border(const ir::Value& value, const ir::Node& step) const;

  /// Of a Conv, MatMul, Attention or Recurrent.
  DType operands(const ir::Node& node) const { return nodes_[node.id].operands; }
  bool allows_tf32(const ir::Node& node) const;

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
    std::string_view reason;
    bool is_scale = false;
  };

  bool guards(const ir::Node& node, rewrite::Journal& journal) const;
  void choose_operands(const ir::Node& node, rewrite::Journal& journal);
  ValueChoice choose_stored(const ir::Value& value, rewrite::Journal& journal) const;
  std::string_view reason_to_stay_as_declared(const ir::Value& value) const;
  bool is_scale(const ir::Value& value) const;
  bool must_equal_wide_value(const ir::Value& value) const;
  bool has_wide_reader(const ir::Value& value) const;

  const ir::Graph& graph_;
  bool half_model_;
  Precision border_;
  std::optional<Risks> risks_;
  std::vector<NodeChoice> nodes_;
  std::vector<ValueChoice> values_;
};

}  // namespace plumb::plan
