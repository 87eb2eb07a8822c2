#include "quantize/gates.h"

#include <algorithm>
#include <deque>
#include <unordered_map>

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
      if (may_be_rewritten(node) && !gate_operands(node, *counterparts_.at(node.outputs[0])))
        return std::nullopt;
    }
    if (layers_.empty()) return std::nullopt;
    model_.graph.inputs.push_back(model::declare(input_, DType::Bool, {std::ssize(layers_)}));
    editor_.flush(model_.graph);
    model::finalize(model_);
    return GatedModel{Model(std::make_shared<const model::Model>(std::move(model_))), input_,
                      std::move(layers_)};
  }

 private:
  bool gate_operands(const model::Node& before, model::Node& after) {
    if (after.op_type != before.op_type) return false;
    // A later opset gives Resize other inputs, of which only the first is ever quantised.
    const size_t count = before.op_type == "Resize" ? 1 : after.inputs.size();
    for (size_t k = 0; k < count; ++k) {
      const std::string old = before.has_input(k) ? before.inputs[k] : "";
      if (after.inputs[k] == old) continue;
      const model::Node* layer = layer_behind(before, k);
      if (!layer) return false;
      after.inputs[k] = editor_.add_node(after.label + "/gated", "Where",
                                         {gate_of(*layer), after.inputs[k], operand(old, before)});
    }
    return true;
  }

  /// The original's tensor. A bias that it lacks is 0.
  std::string operand(const std::string& name, const model::Node& reader) {
    if (name.empty()) {
      return editor_.add_constant(reader.label + "/no_bias",
                                  Tensor(constants_.value(reader.inputs[1]).dtype(), {}));
    }
    return constants_.has(name) ? editor_.add_constant(name, constants_.value(name)) : name;
  }

  /// The layer for whose sake the operand was changed: the one whose bias or result it is, or else
  /// the next that reads it.
  const model::Node* layer_behind(const model::Node& node, size_t input) {
    if (is_layer(node)) return &node;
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
    std::string& gate = gates_[layer.label];
    if (!gate.empty()) return gate;
    const std::string index =
        editor_.add_constant(layer.label + "/index", Tensor::scalar<int64_t>(std::ssize(layers_)));
    layers_.push_back(layer.label);
    return gate = editor_.add_node(layer.label + "/gate", "Gather", {input_, index});
  }

  const model::Model& original_;
  model::Model model_;
  Editor editor_;
  Constants constants_;
  std::string input_;
  std::unordered_map<std::string, model::Node*> counterparts_;
  std::unordered_map<std::string, const model::Node*> producers_;
  std::unordered_map<std::string, std::vector<const model::Node*>> readers_;
  std::unordered_map<std::string, std::string> gates_;
  std::vector<std::string> layers_;
};

}  // namespace

std::optional<GatedModel> with_gates(const model::Model& quantized, const model::Model& original) {
  return Gates(quantized, original).run();
}

}  // namespace plumb::quantization
