#pragma once

#include <string>
#include <vector>

#include "quantize/layers.h"

/// Keeps the activations of a convolutional network 8 bits wide between its int8 layers. A tensor
/// is stored as codes alone only if every reader takes codes, so the residual sums, pools and
/// concatenations among the readers have to take them too.
///
/// A transformer's residual stream is left in floats: its few large channels would drown the rest.
namespace plumb::quantization {

/// An input of a node that is no layer, which is to be quantised and dequantised first.
struct CodedOperand {
  size_t node;
  size_t input;
  const Layer* after;  ///< A convolution that the tensor comes from, whose type and rank it has.
  /// The tensor whose encoding it takes: itself, or a later one that only selects its elements, as
  /// a MaxPool does. Quantising it early then changes no result.
  std::string encoded_as;
  bool keeps_channels = true;  ///< No Concat lies between the two.
};

std::vector<CodedOperand> find_coded_operands(const model::Model& model, const BuildOptions& build,
                                              const std::vector<Layer>& layers);

}  // namespace plumb::quantization
