#pragma once

#include "workbench.h"

namespace plumb::backend::cuda {

using enum DType;

/// A convolution with a square window, or with no height a matrix product of `rows` rows.
struct ProductCase {
  std::string name;
  DType type = DType::F16;
  Size rows = 48;  ///< Or the batch.
  int64_t height = 0, channels = 64, filters = 40, window = 1, stride = 1;
  std::optional<DType> bias;
  bool residual = false;
  std::optional<ir::ScalarOp> activation;
  bool tf32 = false;
};
inline void PrintTo(const ProductCase& c, std::ostream* out) { *out << c.name; }

class ProductLayer {
 public:
  /// Adds its step, with inputs that are large enough for `most_rows`.
  ProductLayer(Workbench& bench, ProductCase c, int64_t most_rows = 0);

  std::vector<double> exact(int64_t rows = 0) const;

  plan::BufferId x;
  plan::BufferId w;
  Epilogue epilogue;

 private:
  int64_t side() const { return std::max<int64_t>(c_.height, 1); }
  int64_t output_side() const { return (side() - 1) / c_.stride + 1; }

  Workbench& bench_;
  ProductCase c_;
};

}  // namespace plumb::backend::cuda
