#include "quantize/layers.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "core/align.h"
#include "core/text.h"
#include "model/operator_name.h"
#include "quantize/constants.h"
#include "reference/array.h"

namespace plumb::quantization {
namespace {

std::optional<DType> activation_codes(Precision precision) {
  if (precision == Precision::INT8) return DType::U8;
  if (precision == Precision::FP8) return DType::F8E4M3FN;
  return std::nullopt;
}

bool is_finite(const Tensor& weights) {
  const Tensor values = aligned(weights).to(DType::F32);
  return std::ranges::all_of(values.values<float>(), [](float w) { return std::isfinite(w); });
}

class LayerFinder {
 public:
  LayerFinder(const model::Model& model, const BuildOptions& build, const QuantizeOptions& options)
      : graph_(model.graph), build_(build), options_(options), constants_(model) {
    for (size_t k = 0; k < graph_.nodes.size(); ++k) {
      for (const std::string& name : model::names_read(graph_.nodes[k]))
        readers_[name].push_back(k);
    }
  }

  /// The layer, or why there is none.
  std::variant<Layer, std::string> examine(size_t position) const {
    const model::Node& node = graph_.nodes[position];
    const std::optional<Precision> own = own_precision(build_, node);
    const auto input_codes = activation_codes(own.value_or(build_.precision));
    if (!input_codes && (own || !options_.weights)) return "its precision is a float type";
    if (node.op_type == "ConvTranspose") return "transposed convolutions are not quantised";
    if (!node.has_input(1) || !constants_.has(node.inputs[1])) return "it has no float weights";
    if (node.get<int64_t>("transA", 0) != 0) return "its input is transposed";

    const Tensor weights = constants_.value(node.inputs[1]);
    const bool convolves = node.op_type == "Conv";
    if (weights.dtype() != DType::F32 && !is_half(weights.dtype()))
      return fmt::format("its weights are {}", to_string(weights.dtype()));
    const auto groups = node.get<int64_t>("group", 1);
    if ((convolves ? weights.rank() < 3 : weights.rank() != 2) || weights.count() == 0 ||
        groups < 1 || weights.shape()[0] % groups != 0)
      return fmt::format("its weights are {}", to_string(weights.shape()));
    if (!is_finite(weights)) return "its weights are not all finite";

    Layer layer{.node = position,
                .input = node.inputs[0],
                .channel_axis = convolves ? 1 : -1,
                .weights = weights,
                .outputs_last = !convolves && node.get<int64_t>("transB", 0) == 0,
                .groups = groups,
                .input_codes = input_codes};
    layer.weight_codes = weight_codes_of(layer);
    layer.bias = find_bias(position, weights.shape()[layer.outputs_last ? 1 : 0]);
    return layer;
  }

 private:
  DType weight_codes_of(const Layer& layer) const {
    if (!options_.weights) return is_float(*layer.input_codes) ? *layer.input_codes : DType::I8;
    // With fewer channels than a block, the scales would outweigh what 4 bits save.
    const int64_t inputs = layer.weights.shape()[layer.outputs_last ? 0 : 1];
    return inputs < options_.block_size ? DType::I8 : *options_.weights;
  }

  std::optional<Bias> bias_at(size_t position, size_t input, int64_t outputs) const {
    const model::Node& node = graph_.nodes[position];
    if (!node.has_input(input)) return Bias{position, input, Tensor(DType::F32, {outputs})};
    if (!constants_.has(node.inputs[input])) return std::nullopt;
    const Tensor values = constants_.value(node.inputs[input]);
    if (values.shape() != Shape{outputs}) return std::nullopt;
    return Bias{position, input, aligned(values).to(DType::F32)};
  }

  std::optional<Bias> find_bias(size_t position, int64_t outputs) const {
    const model::Node& node = graph_.nodes[position];
    if (node.get<float>("alpha", 1) != 1 || node.get<float>("beta", 1) != 1) return std::nullopt;
    if (node.op_type != "MatMul") return bias_at(position, 2, outputs);
    const std::string& result = node.outputs.at(0);
    const auto readers = readers_.find(result);
    if (readers == readers_.end() || readers->second.size() != 1 ||
        std::ranges::count(graph_.outputs, result, &model::ValueInfo::name) > 0)
      return std::nullopt;
    const model::Node& reader = graph_.nodes[readers->second[0]];
    if (model::operator_name(reader) != "Add") return std::nullopt;
    return bias_at(readers->second[0], reader.inputs[0] == result ? 1 : 0, outputs);
  }

  const model::Graph& graph_;
  const BuildOptions& build_;
  const QuantizeOptions& options_;
  Constants constants_;
  std::unordered_map<std::string, std::vector<size_t>> readers_;
};

}  // namespace

bool is_layer(const model::Node& node) {
  const std::string name = model::operator_name(node);
  return !node.custom && !node.dead &&
         (name == "Conv" || name == "ConvTranspose" || name == "Gemm" || name == "MatMul");
}

std::optional<Precision> own_precision(const BuildOptions& build, const model::Node& node) {
  std::optional<Precision> own;
  for (const NodePrecision& pin : build.node_precisions) {
    if (glob_match(pin.nodes, node.label)) own = pin.precision;
  }
  return own;
}

WeightMatrix::WeightMatrix(const Layer& layer) : groups(layer.groups) {
  values = aligned(layer.weights).to(DType::F32);
  values = layer.outputs_last ? reference::transpose(values, {1, 0}) : values.clone();
  outputs = values.shape()[0];
  inputs = values.shape()[1];
  taps = values.count() / outputs / inputs;
  values = values.reshaped({outputs, inputs, taps});
}

std::vector<Layer> find_layers(const model::Model& model, const BuildOptions& build,
                               const QuantizeOptions& options,
                               std::map<std::string, std::string>& skipped) {
  for (const model::Node* node : model::all_nodes(model)) {
    if (is_layer(*node)) skipped[node->label] = "it is inside an If, a Loop or a Scan";
  }
  const LayerFinder finder(model, build, options);
  std::vector<Layer> layers;
  for (size_t position = 0; position < model.graph.nodes.size(); ++position) {
    const model::Node& node = model.graph.nodes[position];
    if (!is_layer(node)) continue;
    auto found = finder.examine(position);
    if (auto* layer = std::get_if<Layer>(&found)) {
      layers.push_back(std::move(*layer));
      skipped.erase(node.label);
    } else {
      skipped[node.label] = std::get<std::string>(found);
    }
  }
  return layers;
}

}  // namespace plumb::quantization
