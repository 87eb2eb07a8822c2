#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/cuda/tactic.h"

namespace plumb::backend::cuda::codegen {

/// The epilogue of a MatMul or a Conv, as CUDA text for a matrix kernel to build on. A "column" is
/// a position along the last axis, and a "row" one along all the others. text() includes
/// prelude.cuh and reduce.cuh, and defines:
///
///     using idx = int;                 // long long if `wide`
///     #define EPILOGUE_PARAMETERS      // ", f16* epilogue_b0": goes after the last parameter
///     #define EPILOGUE_ARGUMENTS       // const Epilogue epilogue{EPILOGUE_ARGUMENTS};
///     struct Epilogue {
///       static constexpr int kWidth, kReductions;
///       using Accumulator = float;                 // i32 if the product is of integers.
///       struct Row;
///       Row row(idx flat) const;                   // Counted row-major. What is not used of
///       Row row_at(idx i0, idx i1, ...) const;     // a Row costs nothing.
///
///       // Each handles columns [column, column + kWidth). `column` is a multiple of kWidth, and
///       // it and the row are in range; columns past the end are looked after.
///       struct Constants;                          // May be loaded before grid_wait().
///       Constants constants(idx column) const;
///       struct Inputs { Pack<T, kWidth> in0, ...; };           // As inputs() lists them.
///       Inputs inputs(Row, idx column) const;
///       struct Results {
///         Pack<T, kWidth> out0, ...;                           // As outputs() lists them.
///         float reduced[max(kReductions, 1)][kWidth];
///       };
///       Results compute(Row, idx column, const Constants&, const Inputs&,
///                       const Accumulator (&)[kWidth]) const;
///       void store(Row, idx column, const Results&) const;
///       mutable Watch<limit> watch;                // Sees what is stored; in watch.cuh.
///
///       // If kPaired, these move two neighbouring runs at once, from a multiple of 2 * kWidth.
///       static constexpr bool kPaired;
///       void inputs_of_pair(Row, idx column, Inputs& first, Inputs& second) const;
///       void store_pair(Row, idx column, const Results& first, const Results& second) const;
///
///       // The caller cuts each image into `parts` (any may be empty) and sums `reduced` over
///       each.
///       // Moments{count, sum, m2} is in reduce.cuh, with add(x) and merge(other); only its sum
///       // matters unless needs_spread(reduction). These handle one column, which is in range.
///       static constexpr bool needs_spread(int reduction);
///       void write_partial(int reduction, idx image, idx part, idx column, Moments<float>) const;
///       // In place of write_partial and finish(), for a caller that has a whole image's totals.
///       void write_totals(idx image, idx column, const Moments<float> (&)[kReductions]) const;
///     };
class Epilogue {
 public:
  /// `width` is 1, 2, 4, 8 or 16. Each access is as wide as its alignment allows. `kernel` and
  /// `problem`'s members must outlive this. To be `paired`, it must have a width of 8, and inputs
  /// and outputs of bytes in rows that are whole, aligned vectors of 16.
  Epilogue(const Problem& problem, const plan::Kernel& kernel, int width, bool wide = false,
           bool paired = false);

  const std::string& text() const;

  /// For a caller that moves some of the data itself, through shared memory or by TMA.
  struct Access {
    DType dtype = DType::F32;
    std::optional<plan::View> view;  ///< Over the kernel's axes, if it is strided and unmasked.
  };
  const std::vector<Access>& inputs() const;
  const std::vector<Access>& outputs() const;

  /// The size of its Constants.
  int constant_registers() const;

  /// The number of values to be reduced; a Mean and a Variance of one value count once.
  int reductions() const;

  /// Whether these sizes need `wide`.
  bool needs_wide(const Bindings& sizes) const;

  /// Where the partial results of reductions go: partial_bytes() of the step's workspace.
  struct Partials {
    int64_t parts = 0;        ///< Per image.
    int64_t byte_offset = 0;  ///< A multiple of 16.
  };
  size_t partial_bytes(const Bindings& sizes, int64_t parts) const;

  /// Appends the values of EPILOGUE_PARAMETERS.
  void bind(const Bindings& sizes, const Partials& partials, std::vector<Argument>& to) const;
  void bind(const Bindings& sizes, std::vector<Argument>& to) const { bind(sizes, {0, 0}, to); }

  /// Appends the launch that merges the partials, in a fixed order, and stores what follows from
  /// them, and makes the workspace large enough. Does nothing if there are no reductions.
  void finish(const Bindings& sizes, const Partials& partials, Launches& launches) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace plumb::backend::cuda::codegen
