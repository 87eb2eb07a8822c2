#pragma once

#include "quantize/encoder.h"

namespace plumb::quantization {

/// A copy of the model, with Q/DQ nodes for these layers and for what lies between them. There
/// must be a layer, and `encoder` must have a range for each input that is to be codes.
Quantization rewrite_layers(const model::Model& model, const BuildOptions& build,
                            const std::vector<Layer>& layers, Encoder& encoder,
                            const Monitor& monitor);

}  // namespace plumb::quantization
