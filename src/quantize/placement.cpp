#include "quantize/placement.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>

#include "model/operator_name.h"

namespace plumb::quantization {
namespace {

/// Operators whose result has its channels where a convolution's has.
constexpr std::string_view kKeepLayout[] = {"Add",         "AveragePool", "BatchNormalization",
                                            "Clip",        "Concat",      "Div",
                                            "Elu",         "Erf",         "Gelu",
                                            "HardSigmoid", "HardSwish",   "Identity",
                                            "LeakyRelu",   "MaxPool",     "Mish",
                                            "Mul",         "PRelu",       "Relu",
                                            "Resize",      "Sigmoid",     "Tanh"};

/// Whether each element of the result is one of this input's.
bool selects_from(const model::Node& node, size_t input) {
  const std::string name = model::operator_name(node);
  if (name == "MaxPool") return !node.has_output(1);
  if (name != "Resize") return name == "Concat";
  return input == 0 && node.get<std::string>("mode", "nearest") == "nearest" &&
         node.get<std::string>("coordinate_transformation_mode", "") != "tf_crop_and_resize";
}

class Placement {
 public:
  Placement(const model::Graph& graph, const BuildOptions& build, const std::vector<Layer>& layers)
      : graph_(graph), build_(build) {
    for (const Layer& layer : layers) {
      if (layer.channel_axis == 1 && layer.input_codes == DType::U8)
        convolutions_[layer.node] = &layer;
    }
    for (size_t k = 0; k < graph.nodes.size(); ++k) {
      if (!graph.nodes[k].dead) look_forwards(k);
    }
  }

  std::vector<CodedOperand> find() {
    for (const model::Node& node : std::views::reverse(graph_.nodes)) {
      if (node.has_output(0) && after_layer_.contains(node.outputs[0])) try_coding(node.outputs[0]);
    }
    return std::move(operands_);
  }

 private:
  /// The number of convolutions on the longest path from the inputs, and then the node's position.
  using Depth = std::pair<int, size_t>;

  void look_forwards(size_t position) {
    const model::Node& node = graph_.nodes[position];
    const std::string name = model::operator_name(node);
    int layers = 0;
    const Layer* last = nullptr;
    for (const std::string& input : model::names_read(node)) {
      if (name != "Shape") readers_[input].insert(position);
      layers = std::max(layers, depths_[input].first);
      if (after_layer_.contains(input)) last = after_layer_.at(input);
    }
    for (const std::string& output : node.outputs)
      depths_[output] = {layers + (name == "Conv" ? 1 : 0), position};
    if (convolutions_.contains(position)) {
      after_layer_[node.outputs.at(0)] = convolutions_.at(position);
    } else if (last && std::ranges::count(kKeepLayout, name) > 0) {
      after_layer_[node.outputs.at(0)] = last;
    }
  }

  /// Of a sum's two branches the deeper is added inside the kernel that computes it, and so is
  /// never stored.
  bool is_stored_branch(const model::Node& sum, size_t input) const {
    const std::string &own = sum.inputs.at(input), &other = sum.inputs.at(1 - input);
    return after_layer_.contains(other) && depths_.at(own) < depths_.at(other);
  }

  bool takes_codes(const model::Node& node, size_t input) const {
    if (const auto own = own_precision(build_, node); own && own != Precision::INT8) return false;
    const std::string name = model::operator_name(node);
    if (name == "Add") return is_stored_branch(node, input);
    return (name == "AveragePool" || selects_from(node, input)) &&
           coded_.contains(node.outputs.at(0));
  }

  void try_coding(const std::string& tensor) {
    if (std::ranges::count(graph_.outputs, tensor, &model::ValueInfo::name) > 0) return;
    const std::set<size_t>& readers = readers_[tensor];
    std::vector<CodedOperand> operands;
    for (const size_t reader : readers) {
      const model::Node& node = graph_.nodes[reader];
      const auto input =
          static_cast<size_t>(std::ranges::find(node.inputs, tensor) - node.inputs.begin());
      // It may read the tensor twice, or only from inside a subgraph.
      if (std::ranges::count(node.inputs, tensor) != 1) return;
      if (convolutions_.contains(reader) && input == 0) continue;
      if (!takes_codes(node, input)) return;
      operands.push_back({reader, input, after_layer_.at(tensor), tensor});
    }
    CodedOperand& coding = coded_[tensor] = {.encoded_as = tensor};
    if (readers.size() == 1 && operands.size() == 1) {
      const model::Node& node = graph_.nodes[operands[0].node];
      if (selects_from(node, operands[0].input)) {
        const CodedOperand& later = coded_.at(node.outputs[0]);
        operands[0].encoded_as = later.encoded_as;
        operands[0].keeps_channels = later.keeps_channels && node.op_type != "Concat";
        coding = operands[0];
      }
    }
    operands_.insert(operands_.end(), operands.begin(), operands.end());
  }

  const model::Graph& graph_;
  const BuildOptions& build_;
  std::unordered_map<size_t, const Layer*> convolutions_;  ///< Those in int8, by position.
  std::unordered_map<std::string, std::set<size_t>> readers_;
  std::unordered_map<std::string, Depth> depths_;
  /// The tensors that such a convolution gives, with only simple operators between.
  std::unordered_map<std::string, const Layer*> after_layer_;
  /// The tensors whose readers all take codes, and how each is encoded.
  std::unordered_map<std::string, CodedOperand> coded_;
  std::vector<CodedOperand> operands_;
};

}  // namespace

std::vector<CodedOperand> find_coded_operands(const model::Model& model, const BuildOptions& build,
                                              const std::vector<Layer>& layers) {
  return Placement(model.graph, build, layers).find();
}

}  // namespace plumb::quantization
