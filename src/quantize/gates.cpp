#include "quantize/gates.h"

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <utility>

#include "model/edit.h"
#include "quantize/constants.h"
#include "quantize/editor.h"
#include "quantize/layers.h"

namespace plumb::quantization {
namespace {

/// The operators whose operands the quantiser replaces.
bool may_be_rewritten(const model::Node& node) {
  constexpr std::string_view kBetweenLayers[] = {"Add", "AveragePool", "Concat", "MaxPool",
                                                 "Resize"};
  return is_layer(node) || std::ranges::count(kBetweenLayers, node.op_type) > 0;
}

class Gates {
 public:
  Gates(const model::Model& quantized, const model::Model& original)
      : original_(original),
        model_(quantized),
        editor_(quantized),
        constants_(original),
        input_(editor_.fresh_name("quantized_layers")) {
    for (model::Node& node : model_.graph.nodes) {
      for (const std::string& name : node.outputs) counterparts_[name] = &node;
    }
    for (const model::Node& node : original.graph.nodes) {
      for (const std::string& name : node.outputs) producers_[name] = &node;
      for (const std::string& name : node.inputs) readers_[name].push_back(&node);
    }
  }

  std::optional<GatedModel> run() {
    for (const model::Node& node : original_.graph.nodes) {
      if (node.dead || !node.has_output(0) || constants_.has(node.outputs[0])) continue;
      if (!counterparts_.contains(node.outputs[0])) return std::nullopt;
      if (!may_be_rewritten(node)) continue;
      model::Node& after = *counterparts_.at(node.outputs[0]);
      if (after.op_type != node.op_type) return std::nullopt;
      if (is_layer(node)) {
        gate_result(node, after);
      } else if (!gate_operands(node, after)) {
        return std::nullopt;
      }
    }
    if (layers_.empty()) return std::nullopt;
    model_.graph.inputs.push_back(model::declare(input_, DType::Bool, {std::ssize(layers_)}));
    editor_.flush(model_.graph);
    model::finalize(model_);
    return GatedModel{Model(std::make_shared<const model::Model>(std::move(model_))), input_,
                      std::move(layers_)};
  }

 private:
  /// Computes the layer both ways, so that each keeps constant weights and its fast kernel.
  void gate_result(const model::Node& before, model::Node& after) {
    if (after.inputs == before.inputs) return;
    std::vector<std::string> operands;
    for (const std::string& name : before.inputs) operands.push_back(operand(name));
    const std::string plain =
        editor_.add_node(after.label + "/float", after.op_type, operands, after.attributes);
    const std::string result =
        std::exchange(after.outputs[0], editor_.fresh_name(after.label + "/quantized"));
    editor_.add_node({.name = editor_.fresh_name(after.label + "/gated"),
                      .op_type = "Where",
                      .inputs = {gate_of(before), after.outputs[0], plain},
                      .outputs = {result}});
  }

  bool gate_operands(const model::Node& before, model::Node& after) {
    // A later opset gives Resize other inputs, of which only the first is ever quantised.
    const size_t count = before.op_type == "Resize" ? 1 : before.inputs.size();
    if (after.inputs.size() < count) return false;
    for (size_t k = 0; k < count; ++k) {
      const std::string& old = before.inputs[k];
      if (after.inputs[k] == old) continue;
      const model::Node* layer = layer_behind(before, k);
      if (!layer) return false;
      after.inputs[k] = editor_.add_node(after.label + "/gated", "Where",
                                         {gate_of(*layer), after.inputs[k], operand(old)});
    }
    return true;
  }

  /// The original's tensor.
  std::string operand(const std::string& name) {
    return constants_.has(name) ? editor_.add_constant(name, constants_.value(name)) : name;
  }

  /// The layer for whose sake the operand was changed: the one whose bias or result it is, or else
  /// the next that reads it.
  const model::Node* layer_behind(const model::Node& node, size_t input) {
    const std::string& name = node.inputs.at(input);
    if (node.op_type != "Add" || readers_[name].size() > 1) {
      if (const model::Node* reader = next_layer(name)) return reader;
    }
    return last_layer(constants_.has(name) ? node.inputs[input == 0 ? 1 : 0] : name);
  }

  const model::Node* next_layer(const std::string& name) {
    if (constants_.has(name)) return nullptr;
    std::unordered_set<const model::Node*> seen;
    for (std::deque<std::string> pending{name}; !pending.empty(); pending.pop_front()) {
      for (const model::Node* reader : readers_[pending.front()]) {
        if (is_layer(*reader)) return reader;
        if (reader->has_output(0) && seen.insert(reader).second)
          pending.push_back(reader->outputs[0]);
      }
    }
    return nullptr;
  }

  const model::Node* last_layer(const std::string& name) {
    const model::Node* node = producers_[name];
    while (node && !is_layer(*node)) {
      const auto varying = std::ranges::find_if(
          node->inputs, [&](const std::string& x) { return !x.empty() && !constants_.has(x); });
      node = varying == node->inputs.end() ? nullptr : producers_[*varying];
    }
    return node;
  }

  const std::string& gate_of(const model::Node& layer) {
    const auto [found, is_new] = gates_.try_emplace(layer.inputs.at(0));
    auto& [position, gate] = found->second;
    if (is_new) {
      position = std::ssize(layers_);
      layers_.emplace_back();
      const std::string index =
          editor_.add_constant(layer.label + "/index", Tensor::scalar(position));
      gate = editor_.add_node(layer.label + "/gate", "Gather", {input_, index});
    }
    if (std::ranges::count(layers_[position], layer.label) == 0)
      layers_[position].push_back(layer.label);
    return gate;
  }

  const model::Model& original_;
  model::Model model_;
  Editor editor_;
  Constants constants_;
  std::string input_;
  std::unordered_map<std::string, model::Node*> counterparts_;
  std::unordered_map<std::string, const model::Node*> producers_;
  std::unordered_map<std::string, std::vector<const model::Node*>> readers_;
  /// By the tensor that the layers read: the gate's position and its name.
  std::unordered_map<std::string, std::pair<int64_t, std::string>> gates_;
  std::vector<std::vector<std::string>> layers_;
};

}  // namespace

std::optional<GatedModel> with_gates(const model::Model& quantized, const model::Model& original) {
  return Gates(quantized, original).run();
}

}  // namespace plumb::quantization
