#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/graph.h"
#include "plumb/quantize.h"

namespace plumb::quantization {

/// Where a layer's bias is: an input of its own node, which may be left out, or of the Add after
/// it.
struct Bias {
  size_t node;
  size_t input;
  Tensor values;  ///< F32 [outputs].
};

/// A Conv, Gemm or MatMul of the main graph, whose second input is constant.
struct Layer {
  size_t node;  ///< Its position in the graph.
  std::string input;
  int channel_axis;   ///< Of the input: 1, or -1 for the last.
  Tensor weights;     ///< As the node takes them.
  bool outputs_last;  ///< They are [inputs, outputs], and not [outputs, inputs, taps...].
  int64_t groups;
  std::optional<Bias> bias;

  DType weight_codes;
  std::optional<DType> input_codes;

  DType float_type() const { return weights.dtype(); }
};

/// A layer's weights in one arrangement for all kinds of layer.
struct WeightMatrix {
  explicit WeightMatrix(const Layer& layer);

  /// The first of the input's channels that an output reads.
  int64_t first_channel(int64_t output) const { return output / (outputs / groups) * inputs; }
  int64_t channels() const { return inputs * groups; }
  /// [inputs, taps].
  std::span<const float> row(int64_t output) const {
    return values.values<float>().subspan(output * inputs * taps, inputs * taps);
  }

  Tensor values;  ///< F32 [outputs, inputs, taps]; a copy, which may be changed.
  int64_t outputs, inputs, taps, groups;
};

/// Whether it is of a kind that may have weights to quantise.
bool is_layer(const model::Node& node);

/// What BuildOptions::node_precisions gives the node, if anything.
std::optional<Precision> own_precision(const BuildOptions& build, const model::Node& node);

/// The layers that the options ask to quantise. The reason why one cannot be goes in `skipped`.
std::vector<Layer> find_layers(const model::Model& model, const BuildOptions& build,
                               const QuantizeOptions& options,
                               std::map<std::string, std::string>& skipped);

}  // namespace plumb::quantization
