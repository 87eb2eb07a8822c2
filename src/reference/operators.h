#pragma once

#include "reference/call.h"

namespace plumb::reference {

/// Null if the reference cannot evaluate the node.
const Operator* find_operator(const model::Node& node);

using Attributes = decltype(model::Node::attributes);

/// Evaluates a standard operator, at opset 23, as a step of the call's node. An input may be empty.
Values evaluate_as(const Call& call, const std::string& op_type, Attributes attributes,
                   Values inputs, int output_count = 1);
/// The first result of the same, for operands that are all float64.
Tensor reals_from(const Call& call, const std::string& op_type, Attributes attributes,
                  const std::vector<Tensor>& inputs);

// Each family is in the file of its name.
Operators attention_operators();
Operators binary_operators();
Operators control_operators();
Operators convolution_operators();
Operators einsum_operators();
Operators generate_operators();
Operators index_operators();
Operators layout_operators();
Operators microsoft_attention_operators();
Operators microsoft_layer_operators();
Operators microsoft_norm_operators();
Operators normalize_operators();
Operators order_operators();
Operators pool_operators();
Operators product_operators();
Operators quantize_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduce_operators();
Operators resize_operators();
Operators sample_operators();
Operators sequence_operators();
Operators signal_operators();
Operators tensorrt_layer_operators();
Operators tensorrt_nms_operators();
Operators unary_operators();

}  // namespace plumb::reference
