#include "reference/gemm.h"

#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Core>

#include "core/parallel.h"

namespace plumb::reference {

void Gemm::run(int threads) const {
  using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Stride = Eigen::OuterStride<>;
  using Operand = Eigen::Map<const Matrix, 0, Stride>;
  // Large enough that packing a tile costs little beside multiplying it.
  constexpr int64_t kRows = 128, kColumns = 256;
  const int64_t across = (n + kColumns - 1) / kColumns;
  const auto tile = [&](int64_t job) {
    const int64_t row = job / across * kRows, column = job % across * kColumns;
    const int64_t rows = std::min(kRows, m - row), columns = std::min(kColumns, n - column);
    const Operand left(a + row * k, rows, k, Stride(k));
    Eigen::Map<Matrix, 0, Stride> result(c + row * c_row_stride + column, rows, columns,
                                         Stride(c_row_stride));
    if (k == 0) {
      result.setZero();
    } else if (b_transposed) {
      result.noalias() = left * Operand(b + column * k, columns, k, Stride(k)).transpose();
    } else {
      result.noalias() = left * Operand(b + column, k, columns, Stride(n));
    }
  };
  parallel_jobs((m + kRows - 1) / kRows * across, tile, m * n * k < (1 << 18) ? 1 : threads);
}

}  // namespace plumb::reference
