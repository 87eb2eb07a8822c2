#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <string_view>

#include "plumb/tensor.h"

namespace plumb::reference {

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// These let a NaN through, whichever operand it is.
inline double maximum(double a, double b) {
  if (a == 0 && b == 0) return a + b;  // Which is -0 only if both are.
  return a > b || std::isnan(a) ? a : b;
}
inline double minimum(double a, double b) { return -maximum(-a, -b); }

/// A function of one value and up to two parameters, as an operator or inside an RNN.
struct Activation {
  double (*apply)(double x, double alpha, double beta);
  /// The defaults of the parameters that it takes.
  std::optional<float> alpha;
  std::optional<float> beta;
};
const Activation* find_activation(std::string_view name);

/// Of float64 tensors; the second broadcasts them.
Tensor map_reals(const Tensor& x, const std::function<double(double)>& function, int threads);
Tensor zip_reals(const Tensor& a, const Tensor& b, double (*function)(double, double), int threads);
Tensor add(const Tensor& a, const Tensor& b, int threads);
Tensor multiply(const Tensor& a, const Tensor& b, int threads);

/// The float64 value that a tensor has in the float type `type`.
inline Tensor rounded_to(const Tensor& x, DType type) { return x.to(type).to(DType::F64); }

}  // namespace plumb::reference
