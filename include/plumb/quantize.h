#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plumb/io.h"
#include "plumb/model.h"
#include "plumb/monitor.h"
#include "plumb/options.h"

namespace plumb {

/// The values that a tensor's codes are to cover. Those outside it are clipped.
struct QuantizationRange {
  double low = 0;
  double high = 0;
};

struct QuantizeOptions {
  /// I8 or I4: the type of the weights of every layer that has no precision of its own. Without
  /// it, only layers whose precision is INT8 or FP8 are quantised, and their weights likewise.
  std::optional<DType> weights;
  /// How many int4 weights along the summed axis share a scale.
  int64_t block_size = 32;
  /// Ranges that are known already, by the name of a layer's input. They are not calibrated.
  std::map<std::string, QuantizationRange> ranges;
  /// Also store embedding tables as int8. That saves memory, not time.
  bool slim = false;
};

/// A Conv, Gemm or MatMul, or a Gather from a table. Errors are root mean squares, relative to that
/// of the values.
struct QuantizedLayer {
  std::string node;
  DType weights = DType::I8;
  double weight_error = 0;
  std::optional<DType> input;         ///< Absent if the input stays a float.
  std::optional<double> input_error;  ///< Estimated from the calibration inputs.
  bool smoothed = false;              ///< The input's outliers were moved into the weights.
  bool bias_corrected = false;
};

struct Quantization {
  /// The source graph with standard QuantizeLinear and DequantizeLinear nodes.
  Model model;
  std::vector<QuantizedLayer> layers;
  /// Why each of the other products stays as it was, by node.
  std::map<std::string, std::string> skipped;
  /// Of each quantised input, before any smoothing.
  std::map<std::string, QuantizationRange> ranges;
  int64_t sample_count = 0;
  /// The relative L2 distance of each float output from the original's, on the first few inputs.
  std::map<std::string, double> output_errors;
};

/// Whether the options give any node the precision INT8 or FP8.
PLUMB_API bool quantizes_activations(const BuildOptions& options);

/// Quantises the layers that `build.precision`, `build.node_precisions` and `options.weights` ask
/// for. Activations are calibrated on `inputs`, which is read once and never held whole. That
/// starts on the CPU, and moves to `build.device` if it lasts. A model that is quantised already
/// keeps its activations as they are, and needs no inputs.
///
/// Throws UsageError if nothing can be quantised, or if there are neither inputs nor ranges.
PLUMB_API Quantization quantize(const Model& model, const BuildOptions& build,
                                const QuantizeOptions& options = {}, const InputStream& inputs = {},
                                const Monitor& monitor = {});

PLUMB_API std::string to_text(const Quantization& result);
PLUMB_API std::string to_json(const Quantization& result);

}  // namespace plumb
