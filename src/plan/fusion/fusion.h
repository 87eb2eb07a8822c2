#pragma once

#include <set>
#include <vector>

#include "plan/fusion/assemblies.h"
#include "plan/fusion/layout.h"
#include "plan/precision/precision.h"
#include "rewrite/target.h"

namespace plumb::plan {

/// The nodes of one step.
struct Group {
  enum class Kind : uint8_t {
    Generated,
    Matrix,  ///< A Conv or MatMul and its epilogue.
    Sealed,  ///< Attention, TopK and others that nothing joins.
    Host,
  };
  Kind kind = Kind::Generated;
  const ir::Node* anchor = nullptr;  ///< The node that began it.
  Dims axes;
  std::vector<bool> reduced;
  int members = 1;

  bool computes() const { return kind == Kind::Generated || kind == Kind::Matrix; }
};

/// Where a value is computed.
///
/// A value with no group is inlined: each kernel that reads it computes it again, at whatever
/// coordinates it needs, from what is stored. Data movement and light arithmetic are inlined.
struct Placement {
  int group = -1;
  /// The element that each point of the group computes. A reshape or transpose of a member has
  /// these too, though it takes no instruction.
  Dims coordinates;
  Dims operand_coordinates;  ///< Of a Reduce.
  bool per_row = false;
  bool follows_reduce = false;
  /// Of a Concat that lies in an assembly, and so is loaded although it has no group: the group
  /// that writes its last part.
  std::optional<int> assembled_by;
};

struct Fusion {
  std::vector<Group> groups;            ///< In the order in which they run.
  std::vector<Placement> placements;    ///< By value id.
  std::vector<Evaluation> evaluations;  ///< Likewise.
  std::vector<Assembly> assemblies;

  const Placement& of(const ir::Value& value) const { return placements[value.id]; }
  /// Whether a generated kernel or an epilogue computes the value, and so can store it in any form.
  bool is_member(const ir::Value& value) const {
    const int group = of(value).group;
    return group >= 0 && groups[group].computes();
  }
};

/// Whether a Reduce has just one element to reduce, and so is elementwise work.
bool reduces_nothing(const ir::Node& node);

/// Each of the `sealed` nodes gets a group of that kind, whatever its operator.
Fusion fuse(const ir::Graph& graph, const Layouts& layouts, const Precisions& precisions,
            const rewrite::Target& target, const Bindings& typical, rewrite::Journal& journal,
            const std::set<const ir::Node*>& sealed = {});

}  // namespace plumb::plan
