#include "quantize/bias.h"

#include <numeric>

#include "reference/array.h"
#include "reference/reference.h"

namespace plumb::quantization {
namespace {

/// For each tap of a convolution, the share of its windows in which it reads the image and not the
/// padding. That is the mean of the convolution of ones with a kernel that has only that tap.
std::vector<double> tap_coverage(const model::Node& conv, const Layer& layer, int64_t taps,
                                 const Shape& input_shape) {
  // Larger kernels, as of patches or of spectra, are seldom padded by much.
  constexpr int64_t kMostTaps = 128;
  if (taps == 1 || taps > kMostTaps) return std::vector<double>(taps, 1);
  Tensor kernels(DType::F32,
                 reference::joined({taps, 1}, reference::part_of(layer.weights.shape(), 2)));
  for (int64_t tap = 0; tap < taps; ++tap) kernels.values<float>()[tap * taps + tap] = 1;
  const Shape image = reference::joined({1, 1}, reference::part_of(input_shape, 2));

  model::Model single;
  model::Node& node = single.graph.nodes.emplace_back(conv);
  node.inputs = {"ones", "kernels"};
  node.outputs = {"inside"};
  node.attributes.erase("group");
  single.graph.initializers = {{"ones", reference::broadcast_to(Tensor::scalar(1.0F), image)},
                               {"kernels", kernels}};
  single.graph.outputs = {{"inside"}};
  const reference::Rows inside(reference::evaluate(single, {}).at("inside"),
                               reference::iota(2, std::ssize(image)));
  std::vector<double> shares;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const auto row = inside.row(tap);
    shares.push_back(std::reduce(row.begin(), row.end()) / static_cast<double>(row.size()));
  }
  return shares;
}

}  // namespace

Tensor corrected_bias(const model::Node& node, const Layer& layer, const WeightMatrix& weights,
                      const Tensor& errors, const std::vector<double>& means,
                      const Shape& input_shape) {
  const std::vector<double> coverage = tap_coverage(node, layer, weights.taps, input_shape);
  Tensor bias = layer.bias->values.clone();
  const float* error = errors.values<float>().data();
  for (int64_t output = 0; output < weights.outputs; ++output) {
    double shift = 0;
    for (const double mean :
         std::span(means).subspan(weights.first_channel(output), weights.inputs)) {
      for (const double share : coverage) shift += *error++ * mean * share;
    }
    bias.values<float>()[output] -= static_cast<float>(shift);
  }
  return bias.to(layer.float_type());
}

}  // namespace plumb::quantization
