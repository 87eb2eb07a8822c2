#pragma once

#include <array>
#include <optional>

#include "backend/cuda/tactic.h"
#include "core/integers.h"

namespace plumb::backend::cuda::matrix {

/// A MatMul or a Conv in a main loop's terms: rows of A times columns of B, summed over channels
/// and, in a convolution, over the window's taps.
struct Product {
  struct Operand {
    plan::BufferId buffer = -1;
    Size offset;
    Size stride;                        ///< Along the matrix axis that is not contiguous.
    std::array<Size, 2> batch_strides;  ///< Inner, outer.
  };

  DType dtype = DType::F16;    ///< A's.
  DType b_dtype = DType::F16;  ///< Of the same size.
  bool tf32 = false;           ///< The operands are F32, and may be rounded to TF32.
  Operand a;
  Operand b;
  std::array<Size, 2> batches{1,
                              1};  ///< Inner, outer. Images count only if tiles must not span them.
  Size rows;                       ///< Of one batch.
  Size columns;
  Size channels;  ///< Of all groups.
  int64_t groups = 1;

  /// Where a constant B has its elements, which lets pack() lay them out afresh.
  struct Weights {
    int64_t offset = 0;
    int64_t column_stride = 0;
    int64_t channel_stride = 0;
    Shape tap_strides;
  };
  std::optional<Weights> weights;
  bool transposed_b = false;  ///< It is not packed, and its columns are adjacent.

  /// Empty for a convolution that is a plain product of its pixels. Here and in `weights`, spatial
  /// axes go from width outwards, as in a tensor map.
  ir::Window window;
  Size images;
  Dims input;
  Dims input_strides;  ///< Those of its axes, and then that of the images.
  Dims output;

  const plan::Kernel* epilogue = nullptr;
  const plan::Prologue* prologue = nullptr;  ///< If A is its source, and not its result.

  int element_bytes() const { return static_cast<int>(byte_size(dtype)); }
  bool has_window() const { return !window.kernel.empty(); }
  bool is_batched() const { return batches[0] * batches[1] != Size(1); }
  int64_t taps() const { return element_count(window.kernel); }
  int64_t window_depth() const { return window.kernel.size() == 3 ? window.kernel[2] : 1; }

  /// A tile sums over the channels of all the groups that its columns are in, from a multiple of
  /// channel_alignment() on, and its weights are zero where a column and a channel do not belong
  /// together.
  int channel_alignment() const { return element_bytes() == 1 ? 16 : 8; }
  int64_t group_channels() const { return channels.constant() / groups; }
  int64_t group_columns() const { return columns.constant() / groups; }
  int64_t first_channel(int64_t tile_start) const;
  Size summed_channels(int tile_columns) const;
};

/// Nothing if the step is not of this form. A main loop has limits of its own besides, on types
/// too.
std::optional<Product> describe(const Problem& problem);

/// A convolution's product, for a main loop that applies the prologue itself.
Product with_prologue(Product product, const plan::Prologue& prologue);

}  // namespace plumb::backend::cuda::matrix
