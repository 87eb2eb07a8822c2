#pragma once

#include <cstdint>

#include "plumb/dtype.h"

namespace plumb {

// Scalar conversions, to nearest even, in one rounding. Tensor::to is the fast way for arrays.
uint16_t to_f16_bits(double value);
uint16_t to_bf16_bits(double value);
float from_f16_bits(uint16_t bits);
float from_bf16_bits(uint16_t bits);

/// The nearest value of a float type; overflow gives infinity.
double round_to(DType type, double value);

struct FloatFormat {
  int significand_bits;  ///< With the hidden bit: 11 for fp16.
  double largest;
  double smallest_normal;
};
FloatFormat float_format(DType type);

}  // namespace plumb
