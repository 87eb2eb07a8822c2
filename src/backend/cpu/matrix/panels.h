#pragma once

#include "backend/cpu/simd/simd.h"
#include "backend/cpu/task.h"
#include "plan/kernel/kernel.h"

/// Matrix operands as they lie in memory, and in the forms that the inner loops read.
namespace plumb::backend::cpu {

struct Matrix {
  const void* data;
  DType dtype;
  int64_t row_stride;
  int64_t col_stride;

  Matrix from(int64_t row, int64_t col) const {
    const auto bytes = static_cast<int64_t>(byte_size(dtype));
    return {advance(data, (row * row_stride + col * col_stride) * bytes), dtype, row_stride,
            col_stride};
  }
  Matrix transposed() const { return {data, dtype, col_stride, row_stride}; }
};

/// A view with its sizes known: a stack of matrices, which are its last two axes.
struct BoundView {
  BoundView(const plan::View& view, Slot where, const Bindings& sizes);

  int64_t batches() const;
  Matrix matrix(const Frame& frame, int64_t batch) const;

  Slot slot;
  int64_t offset;
  Shape dims;
  Shape strides;
};

/// F32 rows of adjacent elements: `x` itself if it is that, or else a copy in `room`.
Rows float_rows(const Matrix& x, Extent extent, float* room);

/// Lays out x [depth, columns] as a BlockProduct's panels, padding the columns to whole vectors
/// with zeros. `room` is as large as the block, and is used only for halves.
void pack_block(const VectorProducts& simd, const Matrix& x, Extent extent, float* panels,
                float* room);

/// Sums are formed a block of this depth at a time, which keeps the operands in the caches and
/// their rounding errors small.
inline constexpr int64_t kDeepestBlock = 384;
constexpr int64_t block_depth(int64_t depth) { return even_piece(depth, kDeepestBlock, 16); }

/// A constant right operand, packed block by block, in its own type.
struct Panels {
  const void* data = nullptr;
  DType dtype = DType::F32;
  int64_t depth = 0;
  int64_t padded_cols = 0;

  /// `k` starts a block of `rows` rows, and `col` a panel.
  const void* block(int64_t batch, int64_t k, int64_t rows, int64_t col) const {
    const int64_t element = (batch * depth + k) * padded_cols + col * rows;
    return advance(data, element * static_cast<int64_t>(byte_size(dtype)));
  }
};

/// The data of Panels for `batches` matrices that lie side by side in x.
Tensor pack_panels(const VectorProducts& simd, const Matrix& x, int64_t batches, Extent each,
                   int threads);

/// A row-major copy of a view, of static sizes, of `values`.
Tensor dense_copy(const Tensor& values, const plan::View& view);

}  // namespace plumb::backend::cpu
