#include "plumb/quantize.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "core/fail.h"
#include "core/log.h"
#include "core/text.h"
#include "model/edit.h"
#include "model/mapped_files.h"
#include "model/quantized.h"
#include "quantize/activations.h"
#include "quantize/bias.h"
#include "quantize/calibrate.h"
#include "quantize/opset.h"
#include "quantize/weights.h"
#include "reference/array.h"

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

/// The first opset whose QuantizeLinear and DequantizeLinear can express the layer.
int opset_for(const Layer& layer) {
  if (layer.weight_codes == DType::I4) return 21;
  const bool has_float8 = layer.input_codes && is_float(*layer.input_codes);
  return has_float8 || is_half(layer.float_type()) ? 19 : 13;
}

/// Puts the quantised form of each layer into a copy of the model.
class Rewriter {
 public:
  Rewriter(const model::Model& model, const QuantizeOptions& options,
           const Calibration& calibration, int threads)
      : model_(model),
        editor_(model),
        options_(options),
        calibration_(calibration),
        threads_(threads) {}

  Quantization run(const std::vector<Layer>& layers, const Monitor& monitor) {
    std::vector<QuantizedLayer> done;
    for (const Layer& layer : layers) {
      report_progress(monitor, "quantising", std::ssize(done), std::ssize(layers));
      done.push_back(rewrite(layer, layer.input_codes ? &input_for(layer, layers) : nullptr));
    }
    editor_.flush(model_.graph);
    raise_opset(model_, opset_for(std::ranges::max(layers, {}, opset_for)), editor_);
    model::finalize(model_);
    remove_unused(model_.graph);
    model::finalize(model_);
    return {.model = Model(std::make_shared<const model::Model>(std::move(model_))),
            .layers = std::move(done),
            .ranges = std::move(ranges_),
            .sample_count = calibration_.sample_count};
  }

 private:
  /// A tensor as the layers that read it in one type of codes get it.
  struct Input {
    std::string dequantized;
    InputEncoding encoding;
    double scale;
    const Statistics* statistics;  ///< Null if it was not calibrated.

    double factor(int64_t channel) const {
      return encoding.factors.empty() ? 1 : encoding.factors[channel];
    }
  };

  static auto input_key(const Layer& layer) {
    return std::tuple(layer.input, layer.channel_axis, layer.input_codes);
  }

  const Input& input_for(const Layer& layer, const std::vector<Layer>& layers) {
    const auto [entry, fresh] = inputs_.try_emplace(input_key(layer));
    Input& input = entry->second;
    if (!fresh) return input;
    const auto seen = calibration_.statistics.find({layer.input, layer.channel_axis});
    input.statistics = seen == calibration_.statistics.end() ? nullptr : &seen->second;
    if (const auto given = options_.ranges.find(layer.input); given != options_.ranges.end()) {
      input.encoding = {.range = given->second, .plain_range = given->second};
    } else {
      std::vector<const Layer*> readers;
      for (const Layer& other : layers) {
        if (input_key(other) == entry->first) readers.push_back(&other);
      }
      input.encoding = choose_encoding(*input.statistics, readers);
    }
    ranges_[layer.input] = input.encoding.plain_range;
    add_input_nodes(layer, input);
    return input;
  }

  void add_input_nodes(const Layer& layer, Input& input) {
    const std::string& name = layer.input;
    std::string x = name;
    if (const std::vector<float>& factors = input.encoding.factors; !factors.empty()) {
      Shape shape(layer.weights.rank() - 1, 1);
      shape[0] = std::ssize(factors);
      const Tensor values = Tensor(shape, factors).to(layer.float_type());
      x = editor_.add_node(name + "/smoothed", "Mul",
                           {x, editor_.add_constant(name + "/factors", values)});
    }
    const auto [scale, zero] = cover(input.encoding.range, *layer.input_codes, layer.float_type());
    input.scale = scale;
    const std::string scale_name =
        editor_.add_constant(name + "/scale", Tensor::scalar(scale).to(layer.float_type()));
    const std::string zero_name =
        editor_.add_constant(name + "/zero_point", Tensor::scalar(zero).to(*layer.input_codes));
    x = editor_.add_node(name + "/quantized", "QuantizeLinear", {x, scale_name, zero_name});
    input.dequantized =
        editor_.add_node(name + "/dequantized", "DequantizeLinear", {x, scale_name, zero_name});
  }

  static void divide_by_factors(WeightMatrix& matrix, const Input& input) {
    float* next = matrix.values.values<float>().data();
    for (int64_t output = 0; output < matrix.outputs; ++output) {
      for (const float factor :
           std::span(input.encoding.factors).subspan(matrix.first_channel(output), matrix.inputs)) {
        for (int64_t tap = 0; tap < matrix.taps; ++tap) *next++ /= factor;
      }
    }
  }

  WeightEncoding weight_encoding(const Layer& layer, const WeightMatrix& matrix,
                                 const Input* input) const {
    WeightEncoding encoding{layer.weight_codes, layer.float_type(),
                            layer.weight_codes == DType::I4 ? options_.block_size : 0};
    for (int64_t c = 0; input && input->statistics && c < matrix.channels(); ++c)
      encoding.importance.push_back(input->statistics->mean_square(c) *
                                    std::pow(input->factor(c), 2));
    // Integer kernels, such as ONNX Runtime's, add the bias as an int32 in the units of the sums.
    if (input && layer.bias && layer.weight_codes == DType::I8) {
      for (const float bias : layer.bias->values.values<float>())
        encoding.least_scales.push_back(std::abs(bias) / input->scale * 0x1p-30);
    }
    return encoding;
  }

  std::string add_weight_nodes(const Layer& layer, const QuantizedWeights& weights,
                               int64_t block_size) {
    const auto as_given = [&](const Tensor& matrix) {
      Shape shape = reference::joined(reference::part_of(matrix.shape(), 0, 2),
                                      reference::part_of(layer.weights.shape(), 2));
      const Tensor shaped = matrix.reshaped(std::move(shape));
      return layer.outputs_last ? reference::transpose(shaped, {1, 0}) : shaped;
    };
    const std::string name = model_.graph.nodes[layer.node].inputs[1];
    const Tensor scales = block_size > 0 ? as_given(weights.scales) : weights.scales;
    std::vector<std::string> inputs{editor_.add_constant(name + "/codes", as_given(weights.codes)),
                                    editor_.add_constant(name + "/scale", scales)};
    // ONNX Runtime's integer kernels want a zero point even where it is 0.
    if (block_size == 0)
      inputs.push_back(
          editor_.add_constant(name + "/zero_point", Tensor(layer.weight_codes, scales.shape())));
    decltype(model::Node::attributes) attributes{
        {"axis", int64_t{layer.outputs_last == (block_size > 0) ? 0 : 1}}};
    if (block_size > 0) attributes["block_size"] = block_size;
    return editor_.add_node(name + "/dequantized", "DequantizeLinear", inputs, attributes);
  }

  void correct_bias(const Layer& layer, const WeightMatrix& matrix, const Tensor& errors,
                    const Input& input) {
    std::vector<double> means;
    for (int64_t c = 0; c < matrix.channels(); ++c)
      means.push_back(input.statistics->mean(c) * input.factor(c));
    const model::Node& node = model_.graph.nodes[layer.node];
    const Tensor bias =
        corrected_bias(node, layer, matrix, errors, means, input.statistics->last_shape());
    std::vector<std::string>& names = model_.graph.nodes[layer.bias->node].inputs;
    names.resize(std::max(names.size(), layer.bias->input + 1));
    names[layer.bias->input] = editor_.add_constant(node.label + "/bias", bias);
  }

  QuantizedLayer rewrite(const Layer& layer, const Input* input) {
    WeightMatrix matrix(layer);
    const bool smoothed = input && !input->encoding.factors.empty();
    if (smoothed) divide_by_factors(matrix, *input);
    const WeightEncoding encoding = weight_encoding(layer, matrix, input);
    const QuantizedWeights weights = quantize_weights(matrix, encoding, threads_);
    const bool corrects = input && input->statistics && layer.bias;
    if (corrects) correct_bias(layer, matrix, weights.errors, *input);
    model::Node& node = model_.graph.nodes[layer.node];
    node.inputs[1] = add_weight_nodes(layer, weights, encoding.block_size);
    if (input) node.inputs[0] = input->dequantized;
    return {node.label,
            layer.weight_codes,
            weights.relative_error,
            layer.input_codes,
            input ? input->encoding.error : std::nullopt,
            smoothed,
            corrects};
  }

  model::Model model_;
  Editor editor_;
  const QuantizeOptions& options_;
  const Calibration& calibration_;
  int threads_;
  std::map<std::tuple<std::string, int, std::optional<DType>>, Input> inputs_;
  std::map<std::string, QuantizationRange> ranges_;
};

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
  if (layers.empty() && was_quantized) return {model};

  const bool calibrates =
      std::ranges::any_of(layers, [](const Layer& l) { return l.input_codes.has_value(); });
  const Calibration calibration =
      calibrates ? calibrate(source, layers, build, inputs, monitor) : Calibration{};
  if (calibrates && calibration.sample_count == 0 && options.ranges.empty()) {
    fail<UsageError>(
        "8-bit activations need inputs to calibrate on, such as a hundred real samples; give them "
        "with --inputs, or quantise only the weights, with --weights");
  }
  std::erase_if(layers, [&](const Layer& layer) {
    const bool lacks_range = layer.input_codes && !options.ranges.contains(layer.input) &&
                             !calibration.statistics.contains({layer.input, layer.channel_axis});
    if (lacks_range) skipped[source.graph.nodes[layer.node].label] = "its input has no range";
    return lacks_range;
  });
  if (layers.empty()) refuse_model(skipped);

  Quantization result = model::MappedFiles(source).read(
      [&] { return Rewriter(source, options, calibration, build.threads).run(layers, monitor); });
  result.skipped = std::move(skipped);
  result.output_errors = measure_loss(result.model, calibration, build, monitor);
  return result;
}

}  // namespace plumb
