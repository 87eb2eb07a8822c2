#include "core/parallel.h"
#include "reference/elementwise.h"
#include "reference/gemm.h"
#include "reference/operators.h"

namespace plumb::reference {
namespace {

/// Wraps on overflow.
void integer_product(int64_t m, int64_t n, int64_t k, const uint64_t* a, const uint64_t* b,
                     uint64_t* c) {
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t p = 0; p < k; ++p) {
      for (int64_t j = 0; j < n; ++j) c[i * n + j] += a[i * k + p] * b[p * n + j];
    }
  }
}

/// For each matrix of the result, the one of this operand that it reads.
Tensor batch_indices(const Shape& own, const Shape& batch) {
  return broadcast_to(Tensor(own, iota(0, element_count(own))), batch);
}

Tensor batched_product(const Tensor& a, const Tensor& b, int threads, bool b_transposed) {
  const int64_t m = a.shape()[a.rank() - 2], k = a.shape().back();
  const int64_t n = b.shape()[b.rank() - (b_transposed ? 2 : 1)];
  require(k == b.shape()[b.rank() - (b_transposed ? 1 : 2)], "{} and {} cannot be multiplied",
          to_string(a.shape()), to_string(b.shape()));
  require(a.dtype() == b.dtype(), "its operands differ in type");
  const Shape a_batch = part_of(a.shape(), 0, a.rank() - 2),
              b_batch = part_of(b.shape(), 0, b.rank() - 2);
  const Shape batch = broadcast_shape(a_batch, b_batch);
  Tensor c(a.dtype(), joined(batch, {m, n}));
  if (c.count() == 0) return c;
  const Tensor a_index = batch_indices(a_batch, batch), b_index = batch_indices(b_batch, batch);
  // With one right-hand matrix, the left-hand ones are rows of a single product.
  const int64_t count = element_count(b_batch) == 1 ? 1 : a_index.count();
  const int64_t rows = c.count() / n / count;
  parallel_jobs(
      count,
      [&](int64_t i) {
        const int64_t left = a_index.values<int64_t>()[i] * m * k;
        const int64_t right = b_index.values<int64_t>()[i] * k * n;
        if (is_float(c.dtype())) {
          return Gemm{rows, n,           k, reals(a) + left, reals(b) + right, reals(c) + i * m * n,
                      n,    b_transposed}
              .run(threads);
        }
        integer_product(rows, n, k, static_cast<const uint64_t*>(a.data()) + left,
                        static_cast<const uint64_t*>(b.data()) + right,
                        static_cast<uint64_t*>(c.data()) + i * m * n);
      },
      threads);
  return c;
}

void gemm(Call& call) {
  require_rank(call.stored(0), 2, "A");
  require_rank(call.stored(1), 2, "B");
  const Tensor a = call.flag("transA") ? transpose(call.wide(0), {1, 0}) : call.wide(0);
  Tensor y = matmul(a, call.wide(1), call.threads, call.flag("transB"));
  const double alpha = call.real_attribute("alpha", 1), beta = call.real_attribute("beta", 1);
  if (alpha != 1) y = multiply(y.to(DType::F64), Tensor::scalar(alpha), call.threads);
  if (call.has(2) && beta != 0) {
    const Tensor c = multiply(call.real(2), Tensor::scalar(beta), 1);
    y = add(y.to(DType::F64), broadcast_to(c, y.shape()), call.threads);
  }
  call.give(y);
}

/// Gaussian elimination with partial pivoting, which overwrites the matrix.
double determinant(double* a, int64_t n) {
  double result = 1;
  for (int64_t column = 0; column < n && result != 0; ++column) {
    double* top = a + column * n;
    double* pivot = top;
    for (double* row = top; row < a + n * n; row += n) {
      if (std::abs(row[column]) > std::abs(pivot[column])) pivot = row;
    }
    if (pivot != top) std::swap_ranges(top, top + n, pivot);
    result *= pivot == top ? top[column] : -top[column];
    for (double* row = top + n; row < a + n * n && result != 0; row += n) {
      const double factor = row[column] / top[column];
      for (int64_t j = column; j < n; ++j) row[j] -= factor * top[j];
    }
  }
  return result;
}

void det(Call& call) {
  Tensor matrices = call.real(0).clone();
  Tensor result = zeros(part_of(matrices.shape(), 0, std::max(matrices.rank() - 2, 0)));
  const int64_t n = matrices.shape()[wrap_axis(-1, matrices.rank())];
  require_shape(matrices, joined(result.shape(), {n, n}), "the input");
  for (int64_t i = 0; i < result.count(); ++i)
    reals(result)[i] = determinant(reals(matrices) + i * n * n, n);
  call.give(result);
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b, int threads, bool b_transposed) {
  require(a.rank() > 0 && b.rank() > 0, "a scalar cannot be multiplied as a matrix");
  if (b_transposed && !is_float(b.dtype())) return matmul(a, move_axis(b, -1, -2), threads);
  const Tensor c =
      batched_product(a.rank() == 1 ? a.reshaped({1, a.count()}) : a,
                      b.rank() == 1 ? b.reshaped({b.count(), 1}) : b, threads, b_transposed);
  Shape shape = c.shape();
  if (a.rank() == 1) shape.erase(shape.end() - 2);
  if (b.rank() == 1) shape.pop_back();
  return c.reshaped(shape);
}

Operators product_operators() {
  return {
      {"Det", det},
      {"Gemm", gemm},
      {"MatMul", [](Call& call) { call.give(matmul(call.wide(0), call.wide(1), call.threads)); }},
  };
}

}  // namespace plumb::reference
