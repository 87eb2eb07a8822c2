#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "quantize/activations.h"
#include "quantize/calibrate.h"
#include "quantize/weights.h"

namespace plumb::quantization {

/// One tensor in one type of codes.
struct InputKey {
  std::string tensor;
  int channel_axis;
  DType codes;

  auto operator<=>(const InputKey&) const = default;
};

struct EncodedInput {
  InputEncoding encoding;
  ScaleAndZero operands;
  const Statistics* statistics;  ///< Null if it was not calibrated.

  bool smoothed() const { return !encoding.factors.empty(); }
  double factor(int64_t channel) const { return smoothed() ? encoding.factors[channel] : 1; }
};

struct EncodedWeights {
  Tensor codes;  ///< Arranged as the node takes its weights.
  Tensor scales;
  int64_t block_size;  ///< 0 for one scale for each output.
  double relative_error;
  std::optional<Tensor> corrected_bias;
};

/// Chooses the codes of a model's inputs and weights. It remembers them, so that trying many mixes
/// of formats costs little more than one. Safe across threads.
class Encoder {
 public:
  Encoder(const model::Model& model, QuantizeOptions options, const Calibration& calibration,
          int threads)
      : model_(model), options_(std::move(options)), calibration_(calibration), threads_(threads) {}

  /// Whether the tensor was calibrated or has a given range.
  bool has_range(const std::string& tensor, int channel_axis) const;

  /// `layers` and `shared` are as choose_encoding takes them. The tensor must have a range.
  const EncodedInput& input(const InputKey& key, DType float_type,
                            const std::vector<const Layer*>& layers, bool shared);
  /// `input` came from input(), or is null if the layer's input stays a float.
  const EncodedWeights& weights(const Layer& layer, const EncodedInput* input);

 private:
  WeightEncoding weight_encoding(const Layer& layer, const WeightMatrix& matrix,
                                 const EncodedInput* input) const;
  EncodedInput encode(const InputKey& key, DType float_type,
                      const std::vector<const Layer*>& layers, bool shared) const;
  EncodedWeights encode(const Layer& layer, const EncodedInput* input) const;

  /// A layer's position, and the type of its weights.
  using LayerKey = std::pair<size_t, DType>;

  const model::Model& model_;
  QuantizeOptions options_;
  const Calibration& calibration_;
  int threads_;
  std::mutex mutex_;  ///< Of the two maps.
  std::map<std::tuple<InputKey, std::vector<LayerKey>, bool>, EncodedInput> inputs_;
  std::map<std::pair<LayerKey, const EncodedInput*>, EncodedWeights> weights_;
};

}  // namespace plumb::quantization
