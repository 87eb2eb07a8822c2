#include "quantize/mixer.h"

#include <algorithm>

#include "quantize/rewriter.h"

namespace plumb::quantization {
namespace {

std::vector<Layer> layers_in(Format format, const model::Model& model, BuildOptions build,
                             int64_t block_size, std::map<std::string, std::string>& skipped) {
  QuantizeOptions options{.block_size = block_size};
  build.precision = Precision::FP32;
  switch (format) {
    case Format::Int8: build.precision = Precision::INT8; break;
    case Format::Fp8: build.precision = Precision::FP8; break;
    case Format::Int8Weights: options.weights = DType::I8; break;
    case Format::Int4Weights: options.weights = DType::I4; break;
  }
  return find_layers(model, build, options, skipped);
}

}  // namespace

std::string_view name_of(Format format) {
  switch (format) {
    case Format::Int8: return "int8";
    case Format::Fp8: return "fp8";
    case Format::Int8Weights: return "int8 weights";
    case Format::Int4Weights: break;
  }
  return "int4 weights";
}

Mixer::Mixer(Model model, const BuildOptions& build, const std::vector<Format>& formats,
             int64_t block_size, const InputStream& inputs, const Monitor& monitor)
    : model_(std::move(model)),
      build_(build),
      encoder_(source(), {.block_size = block_size}, calibration_, build.threads) {
  for (const Format format : formats)
    layers_[format] = layers_in(format, source(), build, block_size, skipped_);
  // Int8 comes first, and needs the statistics of all the tensors that fp8 does.
  if (!layers_.empty() && has_input_codes(layers_.begin()->first) &&
      !layers_.begin()->second.empty())
    calibration_ = calibrate(source(), layers_.begin()->second, build, inputs, monitor);
  for (auto& [format, layers] : layers_) {
    std::erase_if(layers, [&](const Layer& layer) {
      return layer.input_codes && !encoder_.has_range(layer.input, layer.channel_axis);
    });
  }
  find_groups();
}

void Mixer::find_groups() {
  if (layers_.empty()) return;
  for (const Layer& layer : layers_.begin()->second) {
    const auto [group, is_new] = group_of_input_.try_emplace(layer.input, groups_.size());
    if (is_new) groups_.emplace_back();
    groups_[group->second].push_back(source().graph.nodes[layer.node].label);
  }
}

Quantization Mixer::quantize(const Mix& mix, const Monitor& monitor) {
  std::vector<Layer> chosen;
  for (const auto& [format, layers] : layers_) {
    for (const Layer& layer : layers) {
      const auto group = group_of_input_.find(layer.input);
      if (group != group_of_input_.end() && mix.at(group->second) == format)
        chosen.push_back(layer);
    }
  }
  if (chosen.empty()) return {model_};
  std::ranges::sort(chosen, {}, &Layer::node);
  return rewrite_layers(source(), build_, chosen, encoder_, monitor);
}

}  // namespace plumb::quantization
