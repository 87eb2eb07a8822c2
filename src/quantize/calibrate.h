#pragma once

#include <map>
#include <utility>

#include "quantize/layers.h"
#include "quantize/statistics.h"

namespace plumb::quantization {

/// A tensor's name, and the axis of its channels.
using ChannelsOf = std::pair<std::string, int>;

struct Calibration {
  /// Of the tensors that are to be codes. One that never had an element is left out.
  std::map<ChannelsOf, Statistics> statistics;
  int64_t sample_count = 0;
  /// The first few inputs, each with the model's outputs for it.
  std::vector<std::pair<Tensors, Tensors>> examples;
};

/// Runs the model in fp32 on each set of inputs, and watches the layers that have input codes.
Calibration calibrate(const model::Model& model, const std::vector<Layer>& layers,
                      const BuildOptions& build, const InputStream& inputs, const Monitor& monitor);

/// As Quantization::output_errors has them.
std::map<std::string, double> measure_loss(const Model& quantized, const Calibration& calibration,
                                           const BuildOptions& build, const Monitor& monitor);

}  // namespace plumb::quantization
