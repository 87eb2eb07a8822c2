#pragma once

#include <cstdint>

#include "plumb/tensor.h"

namespace plumb::reference {

/// C (m×n) = A (m×k) · B (k×n), all row-major. A and B are dense.
struct Gemm {
  int64_t m, n, k;
  const double* a;
  const double* b;
  double* c;
  int64_t c_row_stride = n;
  bool b_transposed = false;  ///< B is stored n×k.

  /// The result does not depend on the number of threads.
  void run(int threads) const;
};

/// NumPy's matmul, of two float64 or two int64 tensors. With `b_transposed`, b's last two axes are
/// swapped first.
Tensor matmul(const Tensor& a, const Tensor& b, int threads, bool b_transposed = false);

}  // namespace plumb::reference
