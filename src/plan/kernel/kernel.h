#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/size.h"
#include "ir/scalar_op.h"

/// The kernel IR: everything that is not a matrix product, and the epilogues of those.
namespace plumb::plan {

/// A position in Block::buffers.
using BufferId = int;

/// Element [i0, i1, ...] is at offset + i0 * strides[0] + ..., in elements. A stride may be 0.
struct View {
  BufferId buffer = -1;
  Size offset;
  Dims dims;
  Dims strides;
};

struct Instruction {
  /// Of `type`. A float is already rounded to it; Bool and integers use `integer`.
  struct Literal {
    double real = 0;
    int64_t integer = 0;
    bool operator==(const Literal&) const = default;
  };
  /// An I64.
  struct IndexValue {
    Size value;
    bool operator==(const IndexValue&) const = default;
  };
  /// A Bool: whether all hold.
  struct Test {
    std::vector<Condition> conditions;
    bool operator==(const Test&) const = default;
  };
  /// Widens the buffer's element to `type`. Where the mask fails it reads nothing and gives 0.
  /// `args` are the Indirect instructions whose indices the offset or the mask uses.
  struct Load {
    BufferId buffer;
    Size offset;
    std::vector<Condition> mask;
    bool operator==(const Load&) const = default;
  };
  /// Makes args[0], an integer, the value of Size::index(id, extent), and gives that as an I64. A
  /// negative one has `extent` added. One still out of range becomes 0 and, if the mask holds, is
  /// reported as a fault of the step. Loads through it are masked where the extent may be 0.
  /// Further `args`, here and in IndexValue and Test, are as Load's.
  struct Indirect {
    int id;  ///< At least the number of axes.
    Size extent;
    std::vector<Condition> mask;
    bool operator==(const Indirect&) const = default;
  };
  struct Apply {
    ir::ScalarOp op;
    bool as_written = false;  ///< A float operation that may be neither approximated nor fused.
    bool operator==(const Apply&) const = default;
  };
  /// To `to`, as Tensor::to does it; a half is then widened again to F32, its `type`.
  struct Convert {
    DType to;
    bool operator==(const Convert&) const = default;
  };
  /// Of args[0], over all the reduced axes. ArgMax and ArgMin have only one of those.
  struct Reduce {
    ir::ReduceKind kind;
    bool operator==(const Reduce&) const = default;
  };
  /// In an epilogue: the sum that the matrix kernel has made for this point, an F32 or an I32.
  struct Accumulator {
    bool operator==(const Accumulator&) const = default;
  };
  /// Writes args[0], rounded to the buffer's type: once per row if per_row, else at every point.
  /// No two of these writes meet, and a kernel never loads an element that it stores.
  struct Store {
    BufferId buffer;
    Size offset;
    bool operator==(const Store&) const = default;
  };

  std::variant<Literal, IndexValue, Test, Load, Indirect, Apply, Convert, Reduce, Accumulator,
               Store>
      op;
  /// The type computed in: never F16 or BF16. Integers wrap at their own width.
  DType type = DType::F32;
  std::vector<int> args;  ///< Positions of earlier instructions.

  /// It does not vary along the reduced axes. Always false in a kernel that has none.
  bool per_row = false;
  /// The longest chain of Reduces that ends here. Pass p over a row computes the points'
  /// instructions of stage p or less that it needs, and the Reduces of stage p + 1.
  int stage = 0;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
};

/// A body to run at every point of a box. Axis k is Size::index(k, axes[k]).
///
/// Axes go from slowest to fastest in the memory of the main operand, and neighbours that nothing
/// tells apart are merged. So the last being reduced means rows (layer norm), and the last being
/// kept means columns (pooling in channels-last). The schedule is the backend's to choose. An
/// extent may be 0 at run time: with an empty row, per_row instructions still run.
struct Kernel {
  Dims axes;
  std::vector<bool> reduced;  ///< One per axis.
  std::vector<Instruction> body;

  bool has_reduction() const;
  /// One line per instruction.
  std::string str() const;
};

/// An epilogue that libraries have built in: output = activation(accumulator + bias + residual).
/// The views have the kernel's axes as their dims, and the bias varies along the last alone.
struct PlainEpilogue {
  std::optional<View> bias;
  std::optional<View> residual;
  std::optional<ir::ScalarOp> activation;  ///< Any operator of one float operand.
  View output;
};
std::optional<PlainEpilogue> as_plain_epilogue(const Kernel& epilogue);

/// The epilogue as a kernel by itself, which loads the accumulators from a buffer of their type,
/// row-major over the epilogue's axes. This is how any product can have any epilogue.
Kernel detach_epilogue(const Kernel& epilogue, BufferId accumulators);

}  // namespace plumb::plan
