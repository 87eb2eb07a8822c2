#include "quantize/rewriter.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/log.h"
#include "core/parallel.h"
#include "model/edit.h"
#include "model/mapped_files.h"
#include "quantize/opset.h"
#include "quantize/placement.h"

namespace plumb::quantization {
namespace {

/// The first opset whose QuantizeLinear and DequantizeLinear can express the layer.
int opset_for(const Layer& layer) {
  if (layer.weight_codes == DType::I4) return 21;
  const bool has_float8 = layer.input_codes && is_float(*layer.input_codes);
  return has_float8 || is_half(layer.float_type()) ? 19 : 13;
}

InputKey key_of(const Layer& layer) {
  return {layer.input, layer.channel_axis, *layer.input_codes};
}

/// The first few layers, as many as may be encoded at once. That takes several fp32 copies of each.
std::span<const Layer> next_batch(std::span<const Layer> layers) {
  constexpr int64_t kMostWeights = int64_t{1} << 25;
  size_t count = 1;
  for (int64_t weights = layers[0].weights.count(); count < layers.size(); ++count) {
    weights += layers[count].weights.count();
    if (weights > kMostWeights) break;
  }
  return layers.first(count);
}

class Rewriter {
 public:
  Rewriter(const model::Model& model, const BuildOptions& build, const std::vector<Layer>& layers,
           Encoder& encoder)
      : source_(model),
        model_(model),
        editor_(model),
        layers_(layers),
        operands_(find_coded_operands(model, build, layers)),
        encoder_(encoder),
        threads_(build.threads) {
    std::erase_if(operands_,
                  [&](const CodedOperand& x) { return !encoder.has_range(x.encoded_as, 1); });
  }

  Quantization run(const Monitor& monitor) {
    std::vector<QuantizedLayer> done;
    while (done.size() < layers_.size()) {
      report_progress(monitor, "quantising", std::ssize(done), std::ssize(layers_));
      const auto batch = next_batch(std::span(layers_).subspan(done.size()));
      encode_side_by_side(batch);
      for (const Layer& layer : batch) done.push_back(rewrite(layer));
    }
    for (const CodedOperand& operand : operands_) rewrite(operand);
    editor_.flush(model_.graph);
    raise_opset(model_, opset_for(std::ranges::max(layers_, {}, opset_for)), editor_);
    model::finalize(model_);
    remove_unused(model_.graph);
    model::finalize(model_);
    return {.model = Model(std::make_shared<const model::Model>(std::move(model_))),
            .layers = std::move(done),
            .ranges = std::move(ranges_)};
  }

 private:
  const std::string& tensor_of(const CodedOperand& operand) const {
    return source_.graph.nodes[operand.node].inputs[operand.input];
  }

  /// The encoder remembers the results.
  void encode_side_by_side(std::span<const Layer> layers) const {
    std::vector<const Layer*> first_readers;
    std::set<InputKey> keys;
    for (const Layer& layer : layers) {
      if (layer.input_codes && keys.insert(key_of(layer)).second) first_readers.push_back(&layer);
    }
    parallel_jobs(
        std::ssize(first_readers), [&](int64_t k) { input_of(*first_readers[k]); }, threads_);
    parallel_jobs(
        std::ssize(layers), [&](int64_t k) { encoder_.weights(layers[k], input_of(layers[k])); },
        threads_);
  }

  /// Null if it stays a float.
  const EncodedInput* input_of(const Layer& layer) const {
    return layer.input_codes ? &encoded(key_of(layer), layer) : nullptr;
  }

  /// `like` is a layer that gives or takes a tensor of this one's type and rank.
  const EncodedInput& encoded(const InputKey& key, const Layer& like) const {
    std::vector<const Layer*> readers;
    for (const Layer& layer : layers_) {
      if (layer.input_codes && key_of(layer) == key) readers.push_back(&layer);
    }
    const bool shared = std::ranges::any_of(operands_, [&](const CodedOperand& operand) {
      return key == InputKey{tensor_of(operand), 1, DType::U8};
    });
    return encoder_.input(key, like.float_type(), readers, shared);
  }

  std::string scale_channels(const std::string& x, const std::string& name,
                             const std::string& constant_name, const std::vector<float>& factors,
                             const Layer& like) {
    Shape shape(like.weights.rank() - 1, 1);
    shape[0] = std::ssize(factors);
    const Tensor values = Tensor(shape, factors).to(like.float_type());
    return editor_.add_node(name, "Mul", {x, editor_.add_constant(constant_name, values)});
  }

  /// The tensor times any factors, quantised and dequantised.
  const std::string& dequantized(const InputKey& key, const EncodedInput& input,
                                 const Layer& like) {
    std::string& result = dequantized_[key];
    if (!result.empty()) return result;
    const std::string& name = key.tensor;
    std::string x = name;
    if (input.smoothed())
      x = scale_channels(x, name + "/smoothed", name + "/factors", input.encoding.factors, like);
    const std::string scale = editor_.add_constant(
        name + "/scale", Tensor::scalar(input.operands.scale).to(like.float_type()));
    const std::string zero = editor_.add_constant(
        name + "/zero_point", Tensor::scalar(input.operands.zero_point).to(key.codes));
    x = editor_.add_node(name + "/quantized", "QuantizeLinear", {x, scale, zero});
    return result = editor_.add_node(name + "/dequantized", "DequantizeLinear", {x, scale, zero});
  }

  std::string add_weight_nodes(const Layer& layer, const EncodedWeights& weights) {
    const std::string& name = source_.graph.nodes[layer.node].inputs[1];
    std::vector<std::string> inputs{editor_.add_constant(name + "/codes", weights.codes),
                                    editor_.add_constant(name + "/scale", weights.scales)};
    const bool by_block = weights.block_size > 0;
    // ONNX Runtime's integer kernels want a zero point even where it is 0.
    if (!by_block)
      inputs.push_back(editor_.add_constant(name + "/zero_point",
                                            Tensor(layer.weight_codes, weights.scales.shape())));
    decltype(model::Node::attributes) attributes{
        {"axis", int64_t{layer.outputs_last == by_block ? 0 : 1}}};
    if (by_block) attributes["block_size"] = weights.block_size;
    return editor_.add_node(name + "/dequantized", "DequantizeLinear", inputs, attributes);
  }

  /// ONNX Runtime turns a plain bias into int32 codes whose scale is the product of the layer's
  /// two, which underflows in fp16. It leaves alone one that is dequantised: here from its signs.
  std::string add_dequantized_bias(const std::string& name, const Tensor& bias) {
    Tensor signs(DType::I8, bias.shape()), sizes = bias.to(DType::F32).clone();
    int8_t* sign = signs.values<int8_t>().data();
    for (float& size : sizes.values<float>()) {
      *sign++ = static_cast<int8_t>(size == 0 ? 0 : size < 0 ? -1 : 1);
      size = size == 0 ? 1 : std::abs(size);
    }
    return editor_.add_node(name, "DequantizeLinear",
                            {editor_.add_constant(name + "/signs", signs),
                             editor_.add_constant(name + "/sizes", sizes.to(DType::F16))},
                            {{"axis", int64_t{0}}});
  }

  void rewrite_bias(const Layer& layer, const std::optional<Tensor>& corrected) {
    const Bias& bias = layer.bias.value();
    model::Node& holder = model_.graph.nodes[bias.node];
    const bool underflows = layer.input_codes == DType::U8 && layer.float_type() == DType::F16;
    if (!corrected && !(underflows && holder.has_input(bias.input))) return;
    const std::string name = source_.graph.nodes[layer.node].label + "/bias";
    const Tensor values = corrected.value_or(bias.values);
    holder.inputs.resize(std::max(holder.inputs.size(), bias.input + 1));
    holder.inputs[bias.input] =
        underflows ? add_dequantized_bias(name, values) : editor_.add_constant(name, values);
  }

  QuantizedLayer rewrite(const Layer& layer) {
    model::Node& node = model_.graph.nodes[layer.node];
    const EncodedInput* input = input_of(layer);
    if (input) {
      ranges_[layer.input] = input->encoding.plain_range;
      node.inputs[0] = dequantized(key_of(layer), *input, layer);
    }
    const EncodedWeights& weights = encoder_.weights(layer, input);
    if (layer.bias) rewrite_bias(layer, weights.corrected_bias);
    node.inputs[1] = add_weight_nodes(layer, weights);
    return {node.label,
            layer.weight_codes,
            weights.relative_error,
            layer.input_codes,
            input ? input->encoding.error : std::nullopt,
            input && input->smoothed(),
            weights.corrected_bias.has_value()};
  }

  void rewrite(const CodedOperand& operand) {
    const Layer& like = *operand.after;
    const EncodedInput& input = encoded({operand.encoded_as, 1, DType::U8}, like);
    ranges_[operand.encoded_as] = input.encoding.plain_range;
    if (input.smoothed() && !operand.keeps_channels) return;
    const std::string& name = tensor_of(operand);
    std::string x = dequantized({name, 1, DType::U8}, input, like);
    if (input.smoothed()) {
      std::vector<float> inverses = input.encoding.factors;
      for (float& factor : inverses) factor = 1 / factor;
      x = scale_channels(x, name + "/restored", name + "/inverse_factors", inverses, like);
    }
    model_.graph.nodes[operand.node].inputs[operand.input] = x;
  }

  const model::Model& source_;
  model::Model model_;
  Editor editor_;
  const std::vector<Layer>& layers_;
  std::vector<CodedOperand> operands_;
  Encoder& encoder_;
  int threads_;
  std::map<InputKey, std::string> dequantized_;
  std::map<std::string, QuantizationRange> ranges_;
};

}  // namespace

Quantization rewrite_layers(const model::Model& model, const BuildOptions& build,
                            const std::vector<Layer>& layers, Encoder& encoder,
                            const Monitor& monitor) {
  return model::MappedFiles(model).read(
      [&] { return Rewriter(model, build, layers, encoder).run(monitor); });
}

}  // namespace plumb::quantization
