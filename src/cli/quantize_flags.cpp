#include "cli/quantize_flags.h"

#include <fmt/core.h>

#include "plumb/error.h"

namespace plumb::cli {

std::vector<Option> QuantizeFlags::options() {
  return {
      {"--weights", &weights_, "TYPE", "Quantise the weights: int8 or int4", false, "Build"},
      {"--block-size", &block_size_, "N", "How many int4 weights share a scale", false, "Build"},
      {"--slim", &slim_, "", "When quantising, store embedding tables as int8 too", false, "Build"},
      {"--save-onnx", &onnx_path_, "FILE", "Write the graph that is built, once quantised", false,
       "Build"}};
}

bool QuantizeFlags::quantizes(const BuildOptions& build) const {
  return !weights_.empty() || slim_ || quantizes_activations(build);
}

Model QuantizeFlags::apply(Model model, const BuildOptions& build,
                           const std::vector<std::string>& files, const Shapes& shapes,
                           Console& console) const {
  if (quantizes(build)) {
    const QuantizeOptions options{
        .weights = parse_dtype(weights_), .block_size = block_size_, .slim = slim_};
    if (!weights_.empty() && !options.weights)
      throw UsageError(fmt::format("--weights is '{}'; choose int8 or int4", weights_));
    const bool calibrates = !files.empty() && quantizes_activations(build);
    const Quantization result =
        quantize(model, build, options,
                 calibrates ? stream_inputs(files, model.inputs(), shapes) : InputStream{},
                 console.monitor());
    if (!result.layers.empty()) console.say(to_text(result));
    model = result.model;
  }
  save(model, console);
  return model;
}

void QuantizeFlags::save(const Model& model, Console& console) const {
  if (onnx_path_.empty()) return;
  model.save(onnx_path_);
  console.say(fmt::format("Saved {}", onnx_path_));
}

}  // namespace plumb::cli
