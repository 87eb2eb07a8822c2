#pragma once

// Included by gemm.cpp and by gemm_avx2.cpp, which compile it for different processors.

#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Core>

#include "reference/gemm.h"

namespace plumb::reference {

/// The rows and columns of a result that one job computes.
struct GemmTile {
  int64_t row, column, rows, columns;
};

void multiply_tile_with_avx2(const Gemm& gemm, const GemmTile& tile);

static void multiply_tile(const Gemm& gemm, const GemmTile& tile) {
  using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Stride = Eigen::OuterStride<>;
  using Operand = Eigen::Map<const Matrix, 0, Stride>;
  const auto [row, column, rows, columns] = tile;
  const int64_t k = gemm.k;
  const Operand left(gemm.a + row * k, rows, k, Stride(k));
  Eigen::Map<Matrix, 0, Stride> result(gemm.c + row * gemm.c_row_stride + column, rows, columns,
                                       Stride(gemm.c_row_stride));
  if (k == 0) {
    result.setZero();
  } else if (gemm.b_transposed) {
    result.noalias() = left * Operand(gemm.b + column * k, columns, k, Stride(k)).transpose();
  } else {
    result.noalias() = left * Operand(gemm.b + column, k, columns, Stride(gemm.n));
  }
}

}  // namespace plumb::reference
