#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "plan/memory/storage.h"

namespace plumb::plan {

/// Writes the kernel IR of one group, or of one copy, from the graph.
class Lowering {
 public:
  /// Where a value that the kernel does not compute is.
  using Locate = std::function<Storage(const ir::Value&)>;

  /// `group` is -1 for a kernel with no members, whose points are the box `axes`.
  Lowering(const Fusion& fusion, int group, Locate locate, const Dims& axes = {});

  /// Each gives the position of an instruction.
  int element(const ir::Value& value, const Dims& coordinates);
  int literal(DType type, double value);
  int apply(ir::ScalarOp op, std::vector<int> args);
  int convert(int arg, DType to);
  int add(Instruction instruction);

  /// Where a later kernel normalises a value that this one stores as a half, the statistics must be
  /// those of the stored value. Else a flat image would come out as its rounding error, magnified.
  void match_statistics_to(const std::vector<Write>& writes, const std::vector<Buffer>& buffers);
  /// Stores all of a value: a member of the group, or one whose dims are the axes.
  void write(const Write& write);

  Kernel& kernel() { return kernel_; }
  /// The nodes that the kernel computes, by id.
  const std::map<int, const ir::Node*>& nodes() const { return nodes_; }

 private:
  using Mask = std::vector<Condition>;
  struct Known {
    Dims coordinates;
    Mask mask;
    int position;
  };

  int element(const ir::Value& value, const Dims& coordinates, const Mask& mask);
  int apply(ir::ScalarOp op, std::vector<int> args, const Evaluation& how);
  int round_within_range(int arg, DType to);
  int compute(const ir::Node& node, const Dims& coordinates, const Mask& mask);
  int constant(const ir::Value& value, const Dims& coordinates, const Mask& mask);
  int load(const ir::Value& value, const Dims& coordinates, const Mask& mask);
  int reduce(const ir::Node& node, const Dims& coordinates, const Mask& mask);
  int concat(const ir::Node& node, const Dims& coordinates, const Mask& mask);
  int pad(const ir::Node& node, const Dims& coordinates, const Mask& mask);
  int gather(const ir::Node& node, const Dims& coordinates, const Mask& mask);
  /// The value at `coordinates` where `inside` holds, and `otherwise` elsewhere.
  int either(const ir::Value& value, const Dims& coordinates, const Mask& inside, const Mask& mask,
             const std::function<int()>& otherwise);
  int indirect(int index, const Size& extent, const Mask& mask);
  bool depends_on(int position, int earlier) const;

  const Fusion& fusion_;
  int group_;
  Locate locate_;
  Kernel kernel_;
  std::multimap<int, Known> known_;  ///< By value id.
  std::vector<int> indirects_;       ///< Positions, by id - kFirstIndirectId.
  std::map<int, const ir::Node*> nodes_;
  std::map<const ir::Node*, DType> stored_halves_;
};

}  // namespace plumb::plan
