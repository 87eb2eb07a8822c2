#include "reference/operators.h"

#include "model/custom.h"
#include "model/operator_name.h"
#include "model/vendor_forms.h"

namespace plumb::reference {
namespace {

Operators all_operators() {
  Operators all;
  for (const auto family :
       {attention_operators,       binary_operators,         control_operators,
        convolution_operators,     einsum_operators,         generate_operators,
        index_operators,           layout_operators,         normalize_operators,
        order_operators,           pool_operators,           product_operators,
        quantize_operators,        recurrent_operators,      reduce_operators,
        resize_operators,          sample_operators,         sequence_operators,
        signal_operators,          unary_operators,          microsoft_attention_operators,
        microsoft_layer_operators, microsoft_norm_operators, random_operators,
        tensorrt_layer_operators,  tensorrt_nms_operators}) {
    all.merge(family());
  }
  return all;
}

void run_custom(Call& call) {
  const auto& [op, attributes] = *call.node.custom;
  std::vector<Tensor> inputs;
  std::vector<CustomOperator::Type> input_types;
  for (int i = 0; i < call.input_count(); ++i) {
    input_types.push_back({call.type(i), call.shape(i)});
    inputs.push_back(call.value(i).widened());
  }
  const auto types = op.shape_rule(attributes, input_types);
  const auto results = op.reference(attributes, inputs);
  require(results.size() == types.size(), "its reference gives {} results but its shape rule {}",
          results.size(), types.size());
  for (size_t i = 0; i < results.size(); ++i) {
    require_shape(results[i], types[i].shape, "a result of its reference");
    call.give(results[i], types[i].dtype);
  }
}

}  // namespace

const Operator* find_operator(const model::Node& node) {
  static const Operators kBuiltIn = all_operators();
  static const Operator kCustom = run_custom;
  if (node.custom) return node.custom->op.reference ? &kCustom : nullptr;
  const auto found = kBuiltIn.find(model::operator_name(node));
  return found != kBuiltIn.end() && model::unknown_parts(node).empty() ? &found->second : nullptr;
}

Values evaluate_as(const Call& call, const std::string& op_type, Attributes attributes,
                   Values inputs, int output_count) {
  const model::Node node{.op_type = op_type,
                         .inputs = std::vector<std::string>(inputs.size(), "operand"),
                         .outputs = std::vector<std::string>(output_count, "result"),
                         .attributes = std::move(attributes),
                         .opset = 23,
                         .label = call.node.label};
  const Operator* standard = find_operator(node);
  if (!standard) fail<UnsupportedError>("{}: '{}' is not supported", call.node.describe(), op_type);
  Call step(node, std::move(inputs), call.threads, {});
  (*standard)(step);
  return step.take_results();
}

Tensor reals_from(const Call& call, const std::string& op_type, Attributes attributes,
                  const std::vector<Tensor>& inputs) {
  Values values;
  for (const Tensor& input : inputs) values.push_back({input, DType::F64});
  return evaluate_as(call, op_type, std::move(attributes), std::move(values)).front().widened();
}

}  // namespace plumb::reference
