#include "products.h"

#include <cmath>

namespace plumb::backend::cuda {

ProductLayer::ProductLayer(Workbench& bench, ProductCase product, int64_t most_rows)
    : bench_(bench), c_(std::move(product)) {
  const ProductCase& c = c_;
  const int64_t rows = c.rows.evaluate({most_rows});
  const int64_t per_row = output_side() * output_side() * c.filters;
  x = bench.input(random_tensor(c.type, rows * side() * side() * c.channels, 1));
  w = bench.constant(random_tensor(c.type, c.filters * c.window * c.window * c.channels, 2));
  epilogue = {bench.output(c.type, c.rows * per_row),
              c.bias ? bench.constant(random_tensor(*c.bias, c.filters, 3)) : -1,
              c.residual ? bench.input(random_tensor(c.type, rows * per_row, 4)) : -1,
              c.activation};

  const std::vector<plan::BufferId> reads = {x, w, epilogue.bias, epilogue.residual};
  if (c.height == 0) {
    const plan::View b{w, 0, {c.channels, c.filters}, {1, c.channels}};
    bench.add_step(plan::MatMul{dense_view(x, {c.rows, c.channels}), b, c.tf32,
                                epilogue.kernel({c.rows, c.filters})},
                   reads, epilogue.output);
    return;
  }
  const Shape pads(2, c.window / 2);
  bench.add_step(plan::Conv{dense_view(x, {c.rows, side(), side(), c.channels}),
                            dense_view(w, {c.filters, c.window, c.window, c.channels}),
                            {{c.window, c.window}, {c.stride, c.stride}, {1, 1}, pads, pads},
                            1,
                            c.tf32,
                            epilogue.kernel({c.rows, output_side(), output_side(), c.filters})},
                 reads, epilogue.output);
}

std::vector<double> ProductLayer::exact(int64_t rows) const {
  const auto given = [&](plan::BufferId id) {
    return id < 0 ? std::vector<double>() : bench_.given(id);
  };
  const auto input = given(x);
  const auto weights = given(w);
  const auto bias = given(epilogue.bias);
  const auto residual = given(epilogue.residual);
  const int64_t width = output_side();
  std::vector<double> out(c_.rows.evaluate({rows}) * width * width * c_.filters);
  for (int64_t i = 0; i < std::ssize(out); ++i) {
    const int64_t filter = i % c_.filters;
    const int64_t pixel = i / c_.filters;
    double sum = (bias.empty() ? 0 : bias[filter]) + (residual.empty() ? 0 : residual[i]);
    for (int64_t tap = 0; tap < c_.window * c_.window; ++tap) {
      const int64_t row = pixel / width % width * c_.stride + tap / c_.window - c_.window / 2;
      const int64_t column = pixel % width * c_.stride + tap % c_.window - c_.window / 2;
      if (row < 0 || row >= side() || column < 0 || column >= side()) continue;
      const double* a =
          &input[((pixel / width / width * side() + row) * side() + column) * c_.channels];
      const double* b = &weights[(filter * c_.window * c_.window + tap) * c_.channels];
      for (int64_t k = 0; k < c_.channels; ++k) sum += a[k] * b[k];
    }
    if (c_.activation == ir::ScalarOp::Relu && sum < 0) sum = 0;
    if (c_.activation == ir::ScalarOp::Gelu) sum *= (1 + std::erf(sum / std::sqrt(2.0))) / 2;
    out[i] = sum;
  }
  return out;
}

}  // namespace plumb::backend::cuda
