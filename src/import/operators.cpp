#include "import/operators.h"

#include <map>

#include "model/operator_name.h"

namespace plumb::import {
namespace {

const std::map<std::string_view, Operator>& table() {
  static const auto operators = [] {
    std::map<std::string_view, Operator> all;
    for (const auto family : {attention_operators,
                              control_operators,
                              convolution_operators,
                              elementwise_operators,
                              indexing_operators,
                              linear_algebra_operators,
                              loss_operators,
                              movement_operators,
                              normalization_operators,
                              pooling_operators,
                              quantization_operators,
                              recurrent_operators,
                              reduction_operators,
                              resize_operators,
                              sampling_operators,
                              selection_operators,
                              sequence_operators,
                              shape_operators,
                              signal_operators,
                              microsoft_attention_operators,
                              microsoft_layer_operators,
                              microsoft_norm_operators,
                              random_operators,
                              tensorrt_layer_operators,
                              tensorrt_nms_operators,
                              tensorrt_pyramid_operators}) {
      for (const Operator& row : family()) all.emplace(row.name, row);
    }
    return all;
  }();
  return operators;
}

}  // namespace

const Operator* find_operator(const model::Node& node) {
  const auto found = table().find(model::operator_name(node));
  return found == table().end() ? nullptr : &found->second;
}

Importer importer_for(const model::Node& node) {
  return node.custom ? import_custom : table().at(model::operator_name(node)).import;
}

Operands import_as(const Call& call, const std::string& op_type, Attributes attributes,
                   const Exprs& inputs, size_t output_count) {
  model::Node node{.op_type = op_type,
                   .outputs = std::vector<std::string>(output_count, "result"),
                   .attributes = std::move(attributes),
                   .opset = kNewestOpset,
                   .label = call.node().label};
  for (const Expr input : inputs) node.inputs.emplace_back(input ? "operand" : "");
  return importer_for(node)(Call(call.scope(), node, {inputs.begin(), inputs.end()}));
}

std::vector<OperatorSupport> supported_operators() {
  std::vector<OperatorSupport> rows;
  for (const auto& [name, row] : table())
    rows.push_back({std::string(name), row.first_opset, std::string(row.limits)});
  return rows;
}

}  // namespace plumb::import
