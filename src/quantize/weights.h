#pragma once

#include <vector>

#include "quantize/layers.h"

namespace plumb::quantization {

struct WeightEncoding {
  DType codes;
  DType float_type;    ///< Of the scales.
  int64_t block_size;  ///< Along the inputs; 0 for one scale for each output.
  /// By channel of the input: its mean square, which weighs the errors. Empty if they are alike.
  std::vector<double> importance;
  /// By output: no scale is smaller. Empty for no limit.
  std::vector<double> least_scales;
};

struct QuantizedWeights {
  Tensor codes;   ///< [outputs, inputs, taps].
  Tensor scales;  ///< [outputs], or [outputs, blocks, taps].
  Tensor errors;  ///< F32, as the codes: what they stand for, less the weights.
  double relative_error;
};

/// Symmetric codes, with the scales that give the least squared error.
QuantizedWeights quantize_weights(const WeightMatrix& weights, const WeightEncoding& encoding,
                                  int threads);

}  // namespace plumb::quantization
