#pragma once

#include <vector>

#include "backend/cpu/simd/plane.h"
#include "backend/cpu/weights.h"
#include "plan/kernel/kernel.h"

namespace plumb::backend::cpu {

/// An index expression: constant + the sum of strides[k] * axis k + the sum of `extras`, which are
/// the nodes that compute whatever is not linear.
struct Form {
  Size constant;
  Dims strides;
  std::vector<int> extras;
};

struct Check {
  Condition::Kind kind;
  int form;
};

/// An instruction, which works on a whole tile at once.
struct Node {
  enum class Kind : uint8_t {
    Literal,
    Index,     ///< The value of `form`.
    Test,      ///< Whether `mask` holds.
    Load,      ///< From `buffer` at `form`, under `mask`.
    Indirect,  ///< Of args: the position, the extent, and whether a fault counts.
    Map,
    Convert,
    Reduce,
    Accumulator,
    Store,
  };
  Kind kind = Kind::Literal;
  DType type = DType::I64;
  std::vector<int> args;
  bool per_row = false;
  int stage = 0;

  int form = -1;
  std::vector<Check> mask;
  Slot buffer;
  MapFunction map = nullptr;
  std::optional<ir::ScalarOp> op;  ///< What `map` does.
  ir::ReduceKind reduce = ir::ReduceKind::Sum;
  DType through = DType::F32;  ///< The type that a Convert rounds to.
  uint64_t literal = 0;        ///< Its first bytes hold a `type`.

  std::vector<int> reads;    ///< The args, and the extras of its forms.
  std::vector<int> readers;  ///< The nodes that read this one.
  int store = -1;            ///< A Store of this Map or Load, into whose place it can be computed.
  /// Its register. Per-row nodes each keep one of their own, in a bank apart.
  int place = -1;
  uint64_t axes = 0;  ///< A bit for each axis that it may vary along.
  /// A further register of its own. It serves where the value is a single row or column of the
  /// tile, which then need not be computed again for tiles that share it.
  int kept_place = -1;
};

/// A kernel's body as a tile program. Sizes are still symbolic.
struct TileProgram {
  TileProgram(const plan::Kernel& kernel, const Resources& resources);

  Dims axes;
  std::vector<bool> reduced;
  std::vector<Form> forms;
  std::vector<Node> nodes;
  int point_registers = 0;
  int row_registers = 0;
  int kept_registers = 0;
  int64_t cost = 0;  ///< Per point, in fp32 additions.
};

/// A program with its sizes known. A tile spans two axes; where there are too few, a spare one of
/// extent 1 comes after the kernel's own.
struct BoundProgram {
  BoundProgram(const TileProgram& source, const Bindings& sizes);

  int spare_axis() const { return static_cast<int>(extents.size()) - 1; }
  bool is_reduced(int axis) const { return axis != spare_axis() && program.reduced[axis]; }
  /// One per axis, and then the constant.
  const int64_t* strides(int form) const { return &table[form * (extents.size() + 1)]; }
  int64_t constant(int form) const { return strides(form)[extents.size()]; }
  /// The part of a tile that per-row nodes work on.
  Extent kept(Extent extent) const {
    return {is_reduced(row_axis) ? 1 : extent.rows, is_reduced(col_axis) ? 1 : extent.cols};
  }

  const TileProgram& program;
  Shape extents;
  std::vector<int64_t> table;
  int row_axis;
  int col_axis;
  Extent tile;  ///< The largest that will be run.
};

}  // namespace plumb::backend::cpu
