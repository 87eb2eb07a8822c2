#pragma once

#include <optional>
#include <vector>

#include "quantize/layers.h"
#include "quantize/statistics.h"

/// Chooses how a layer's input is encoded, by the error that this adds to the layer's outputs.
namespace plumb::quantization {

struct InputEncoding {
  /// Each channel is multiplied by its factor first, and the weights divided. Empty for none.
  std::vector<float> factors;
  QuantizationRange range;        ///< After the factors.
  QuantizationRange plain_range;  ///< The best one if there were no factors.
  std::optional<double> error;    ///< As QuantizedLayer::input_error.
};

/// For a tensor that all of `layers` read, in the codes that they have. It is `shared` if a node
/// that is no layer reads the codes too, and there may then be no layers.
InputEncoding choose_encoding(const Statistics& statistics, const std::vector<const Layer*>& layers,
                              bool shared);

/// The operands of the QuantizeLinear that covers a range.
struct ScaleAndZero {
  double scale;
  double zero_point;
};
ScaleAndZero cover(QuantizationRange range, DType codes, DType float_type);

/// The nearest scale that `float_type` holds and that is safe to divide by.
double usable_scale(double scale, DType float_type);

}  // namespace plumb::quantization
