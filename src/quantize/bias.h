#pragma once

#include <vector>

#include "quantize/layers.h"

namespace plumb::quantization {

/// The layer's bias, less the mean error that its quantised weights add to each output.
///
/// `errors` are as QuantizedWeights has them, `means` are those of the input's channels, and
/// `input_shape` is one that the input has had.
Tensor corrected_bias(const model::Node& node, const Layer& layer, const WeightMatrix& weights,
                      const Tensor& errors, const std::vector<double>& means,
                      const Shape& input_shape);

}  // namespace plumb::quantization
