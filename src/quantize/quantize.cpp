#include "plumb/quantize.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/log.h"
#include "core/text.h"
#include "model/quantized.h"
#include "quantize/rewriter.h"
#include "quantize/tables.h"

namespace plumb::quantization {
namespace {

bool is_eight_bits(Precision precision) {
  return precision == Precision::INT8 || precision == Precision::FP8;
}

void check_options(const model::Model& model, const BuildOptions& build,
                   const QuantizeOptions& options) {
  if (options.weights && options.weights != DType::I8 && options.weights != DType::I4)
    fail<UsageError>("weights cannot be {}; choose int8 or int4", to_string(*options.weights));
  if (!options.weights && !quantizes_activations(build))
    fail<UsageError>("nothing is to be quantised; give the precision int8 or fp8, or weights");
  if (options.block_size < 2)
    fail<UsageError>("the block size is {}, but must be 2 or more", options.block_size);
  for (const auto& [name, range] : options.ranges) {
    if (!(std::isfinite(range.high - range.low) && range.low <= range.high))
      fail<UsageError>("the range of '{}' is {} to {}", name, range.low, range.high);
  }
  std::vector<std::string> labels;
  for (const model::Node* node : model::all_nodes(model)) labels.push_back(node->label);
  for (const NodePrecision& pin : build.node_precisions) {
    if (std::ranges::none_of(labels,
                             [&](const auto& label) { return glob_match(pin.nodes, label); }))
      fail<UsageError>("no node matches '{}'{}", pin.nodes, suggestion(pin.nodes, labels));
  }
}

/// The options without what asks for 8-bit activations.
BuildOptions with_float_activations(BuildOptions options) {
  if (is_eight_bits(options.precision)) options.precision = Precision::FP32;
  std::erase_if(options.node_precisions,
                [](const auto& pin) { return is_eight_bits(pin.precision); });
  return options;
}

bool has_quantized_activations(const model::Model& model) {
  return std::ranges::any_of(model::all_nodes(model), [](const model::Node* node) {
    return model::is_quantized(*node) && node->op_type != "DequantizeLinear" &&
           node->op_type != "MatMulNBits" && node->op_type != "GatherBlockQuantized";
  });
}

bool has_float8(const model::Model& model) {
  return std::ranges::any_of(model.graph.initializers, [](const auto& entry) {
    return is_float(entry.second.dtype()) && bit_size(entry.second.dtype()) == 8;
  });
}

/// For a quantised model that has no layer left to quantise.
void warn_of_other_formats(const model::Model& model, const BuildOptions& build,
                           const QuantizeOptions& options, const Monitor& monitor) {
  const bool differs = is_eight_bits(build.precision) && has_quantized_activations(model) &&
                       has_float8(model) != (build.precision == Precision::FP8);
  if (!differs && !options.weights) return;
  log(monitor, LogLevel::Warning,
      "the model is quantised already and keeps its formats; for {}, start from the float model",
      differs ? std::string(to_string(build.precision))
              : fmt::format("{} weights", to_string(*options.weights)));
}

void warn_of_empty_ranges(const Quantization& result, const QuantizeOptions& options,
                          const Monitor& monitor) {
  for (const auto& [name, range] : result.ranges) {
    if (range.low != 0 || range.high != 0 || options.ranges.contains(name)) continue;
    log(monitor, LogLevel::Warning,
        "tensor '{}' was 0 on every calibration input, so other values of it will be rounded "
        "coarsely; calibrate on real samples",
        name);
    return;
  }
}

[[noreturn]] void refuse_model(const std::map<std::string, std::string>& skipped) {
  if (skipped.empty())
    fail<UsageError>("nothing can be quantised: the model has no Conv, Gemm or MatMul");
  fail<UsageError>("none of the model's {} products can be quantised; the first is '{}': {}",
                   skipped.size(), skipped.begin()->first, skipped.begin()->second);
}

}  // namespace
}  // namespace plumb::quantization

namespace plumb {

bool quantizes_activations(const BuildOptions& options) {
  return quantization::is_eight_bits(options.precision) ||
         std::ranges::any_of(options.node_precisions, quantization::is_eight_bits,
                             &NodePrecision::precision);
}

Quantization quantize(const Model& model, const BuildOptions& build, const QuantizeOptions& options,
                      const InputStream& inputs, const Monitor& monitor) {
  using namespace quantization;
  const model::Model& source = *model.source();
  check_options(source, build, options);
  const bool was_quantized = model::is_quantized(source);
  if (was_quantized && quantizes_activations(build) && !has_quantized_activations(source)) {
    log(monitor, LogLevel::Warning,
        "the model's weights are quantised already, so its activations stay floats; start from the "
        "float model to quantise both");
  }
  std::map<std::string, std::string> skipped;
  std::vector<Layer> layers =
      find_layers(source, was_quantized ? with_float_activations(build) : build, options, skipped);
  if (layers.empty() && was_quantized) {
    warn_of_other_formats(source, build, options, monitor);
    Quantization result{model};
    if (options.slim) quantize_tables(result, build);
    return result;
  }

  const bool calibrates =
      std::ranges::any_of(layers, [](const Layer& l) { return l.input_codes.has_value(); });
  const Calibration calibration =
      calibrates ? calibrate(source, layers, build, inputs, monitor) : Calibration{};
  if (calibrates && calibration.sample_count == 0 && options.ranges.empty()) {
    fail<UsageError>(
        "8-bit activations need inputs to calibrate on, such as a hundred real samples; give them "
        "with --inputs, or quantise only the weights, with --weights");
  }
  Encoder encoder(source, options, calibration, build.threads);
  std::erase_if(layers, [&](const Layer& layer) {
    const bool lacks_range =
        layer.input_codes && !encoder.has_range(layer.input, layer.channel_axis);
    if (lacks_range) skipped[source.graph.nodes[layer.node].label] = "its input has no range";
    return lacks_range;
  });
  if (layers.empty()) refuse_model(skipped);

  Quantization result = rewrite_layers(source, build, layers, encoder, monitor);
  if (options.slim) quantize_tables(result, build);
  warn_of_empty_ranges(result, options, monitor);
  result.sample_count = calibration.sample_count;
  result.skipped = std::move(skipped);
  result.output_errors = measure_loss(result.model, calibration, build, monitor);
  return result;
}

}  // namespace plumb
