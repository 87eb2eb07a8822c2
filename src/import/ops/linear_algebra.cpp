#include "import/ops/linear_algebra.h"

#include "import/operators.h"
#include "import/ops/einsum.h"
#include "import/regions.h"

namespace plumb::import {
namespace {

Operands product_of(const Call& c) { return {numpy_matmul(c.input(0), c.input(1))}; }

Operands gemm(const Call& c) {
  const auto factor = [&](size_t index, std::string_view flag) {
    const Expr x = with_rank(c.input(index), 2, "each factor");
    return c.flag(flag) ? transpose(x, {1, 0}) : x;
  };
  const Expr a = factor(0, "transA");
  Expr y = matmul(a, factor(1, "transB"));
  const double alpha = c.real("alpha", 1);
  const double beta = c.real("beta", 1);
  if (!is_float(y.dtype()) && (alpha != 1 || beta != 1)) y = cast(y, DType::F64);
  y = y * alpha;
  if (const Expr bias = c.optional(2); bias && beta != 0) {
    const Expr fitted = fit(bias, y.dims(), "C");
    y = y + (y.dtype() == a.dtype() ? fitted : cast(fitted, y.dtype())) * beta;
  }
  return {cast(y, a.dtype())};
}

Operands contraction(const Call& c) {
  return {einsum(c.node().get<std::string>("equation"), c.inputs())};
}

/// One column of Gaussian elimination with partial pivoting, on matrices [B, n, n].
Exprs eliminate(Expr column, Expr matrices, Expr determinants) {
  Emitter& emitter = column.emitter();
  const Expr rows = arange(emitter, matrices.dim(1), 1, 3);
  const Expr here = reshape(column, {1});
  const Expr sizes = where(rows >= column, abs(gather(matrices, here, 2)), -1);
  const Expr best = reduce(ReduceKind::ArgMax, sizes, {1});
  const Expr order = where(equal(rows, column), best, where(equal(rows, best), column, rows));
  const Expr swapped = take_along(matrices, expand(order, matrices.dims()), 1);
  const Expr pivot_row = gather(swapped, here, 1);
  const Expr pivot = gather(pivot_row, here, 2);
  const Expr factors =
      where((rows > column) & ~equal(pivot, 0), gather(swapped, here, 2) / pivot, 0);
  return {swapped - factors * pivot_row, determinants * where(equal(best, column), pivot, -pivot)};
}

Operands determinant(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr x = conform_axis(c.input(0), -2, c.input(0).dim(-1), "the input");
  const Dims batch = x.dims(0, x.rank() - 2);
  const DType type = working_type(x.dtype());
  const Exprs initial{reshape(cast(x, type), {product(batch), x.dim(-1), x.dim(-1)}),
                      full(emitter, type, {product(batch), 1, 1}, 1)};
  const Exprs last = repeat(emitter, x.dim(-1), initial, [](Expr column, const Exprs& state) {
    return eliminate(column, state[0], state[1]);
  });
  return {reshape(cast(last[1], x.dtype()), batch)};
}

}  // namespace

Expr numpy_matmul(Expr a, Expr b) {
  if (a.rank() == 0 || b.rank() == 0) fail<ModelError>("a factor must not be a scalar");
  Expr y = matmul(a.rank() == 1 ? unsqueeze(a, 0) : a, b.rank() == 1 ? unsqueeze(b, 1) : b);
  if (a.rank() == 1) y = squeeze(y, -2);
  return b.rank() == 1 ? squeeze(y, -1) : y;
}

Operators linear_algebra_operators() {
  return {
      {"Det", 11, determinant},
      {"Einsum", 12, contraction},
      {"Gemm", 7, gemm},
      {"MatMul", 1, product_of},
  };
}

}  // namespace plumb::import
