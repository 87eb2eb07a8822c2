#include "quantize/encoder.h"

#include <cmath>

#include "quantize/bias.h"
#include "reference/array.h"

namespace plumb::quantization {
namespace {

void divide_by_factors(WeightMatrix& matrix, std::span<const float> factors) {
  float* next = matrix.values.values<float>().data();
  for (int64_t output = 0; output < matrix.outputs; ++output) {
    for (const float factor : factors.subspan(matrix.first_channel(output), matrix.inputs)) {
      for (int64_t tap = 0; tap < matrix.taps; ++tap) *next++ /= factor;
    }
  }
}

/// From [outputs, inputs, taps], or blocks of inputs.
Tensor arranged_as_weights(const Tensor& matrix, const Layer& layer) {
  const Tensor shaped = matrix.reshaped(reference::joined(
      reference::part_of(matrix.shape(), 0, 2), reference::part_of(layer.weights.shape(), 2)));
  return layer.outputs_last ? reference::transpose(shaped, {1, 0}) : shaped;
}

/// The map's entry, which is made without holding the lock.
template <class Map, class Make>
const typename Map::mapped_type& remembered(Map& map, std::mutex& mutex,
                                            const typename Map::key_type& key, const Make& make) {
  std::unique_lock lock(mutex);
  if (const auto known = map.find(key); known != map.end()) return known->second;
  lock.unlock();
  auto value = make();
  lock.lock();
  return map.try_emplace(key, std::move(value)).first->second;
}

}  // namespace

bool Encoder::has_range(const std::string& tensor, int channel_axis) const {
  return options_.ranges.contains(tensor) ||
         calibration_.statistics.contains({tensor, channel_axis});
}

const EncodedInput& Encoder::input(const InputKey& key, DType float_type,
                                   const std::vector<const Layer*>& layers, bool shared) {
  std::tuple whole_key(key, std::vector<LayerKey>(), shared);
  for (const Layer* layer : layers)
    std::get<1>(whole_key).emplace_back(layer->node, layer->weight_codes);
  return remembered(inputs_, mutex_, whole_key,
                    [&] { return encode(key, float_type, layers, shared); });
}

EncodedInput Encoder::encode(const InputKey& key, DType float_type,
                             const std::vector<const Layer*>& layers, bool shared) const {
  const auto seen = calibration_.statistics.find({key.tensor, key.channel_axis});
  const auto given = options_.ranges.find(key.tensor);
  InputEncoding encoding = given != options_.ranges.end()
                               ? InputEncoding{.range = given->second, .plain_range = given->second}
                               : choose_encoding(seen->second, layers, shared);
  const ScaleAndZero operands = cover(encoding.range, key.codes, float_type);
  return {std::move(encoding), operands,
          seen == calibration_.statistics.end() ? nullptr : &seen->second};
}

const EncodedWeights& Encoder::weights(const Layer& layer, const EncodedInput* input) {
  const std::pair key(LayerKey(layer.node, layer.weight_codes), input);
  return remembered(weights_, mutex_, key, [&] { return encode(layer, input); });
}

WeightEncoding Encoder::weight_encoding(const Layer& layer, const WeightMatrix& matrix,
                                        const EncodedInput* input) const {
  WeightEncoding encoding{layer.weight_codes, layer.float_type(),
                          layer.weight_codes == DType::I4 ? options_.block_size : 0};
  for (int64_t c = 0; input && input->statistics && c < matrix.channels(); ++c)
    encoding.importance.push_back(input->statistics->mean_square(c) *
                                  std::pow(input->factor(c), 2));
  // Integer kernels, such as ONNX Runtime's, add the bias as an int32 in the units of the sums.
  if (input && layer.bias && layer.weight_codes == DType::I8) {
    for (const float bias : layer.bias->values.values<float>())
      encoding.least_scales.push_back(std::abs(bias) / input->operands.scale * 0x1p-30);
  }
  return encoding;
}

EncodedWeights Encoder::encode(const Layer& layer, const EncodedInput* input) const {
  WeightMatrix matrix(layer);
  if (input && input->smoothed()) divide_by_factors(matrix, input->encoding.factors);
  const WeightEncoding encoding = weight_encoding(layer, matrix, input);
  const QuantizedWeights weights = quantize_weights(matrix, encoding, threads_);
  EncodedWeights encoded{
      arranged_as_weights(weights.codes, layer),
      encoding.block_size > 0 ? arranged_as_weights(weights.scales, layer) : weights.scales,
      encoding.block_size, weights.relative_error};
  if (!input || !input->statistics || !layer.bias) return encoded;
  std::vector<double> means;
  for (int64_t c = 0; c < matrix.channels(); ++c)
    means.push_back(input->statistics->mean(c) * input->factor(c));
  encoded.corrected_bias = corrected_bias(model_.graph.nodes[layer.node], layer, matrix,
                                          weights.errors, means, input->statistics->last_shape());
  return encoded;
}

}  // namespace plumb::quantization
