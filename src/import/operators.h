#pragma once

#include <string_view>
#include <vector>

#include "import/call.h"

namespace plumb::import {

/// Gives the node's outputs, of which the unwanted may be left out or empty.
using Importer = Operands (*)(const Call& call);

struct Operator {
  std::string_view name;  ///< With its domain and a dot before it, unless that is the standard one.
  int first_opset;
  Importer import;
  std::string_view limits;
};
using Operators = std::vector<Operator>;

// One family a file, in ops/.
Operators attention_operators();
Operators control_operators();
Operators convolution_operators();
Operators elementwise_operators();
Operators indexing_operators();
Operators linear_algebra_operators();
Operators loss_operators();
Operators microsoft_attention_operators();
Operators microsoft_layer_operators();
Operators microsoft_norm_operators();
Operators movement_operators();
Operators normalization_operators();
Operators pooling_operators();
Operators quantization_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resize_operators();
Operators sampling_operators();
Operators selection_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();
Operators tensorrt_layer_operators();
Operators tensorrt_nms_operators();
Operators tensorrt_pyramid_operators();

Operands import_custom(const Call& call);

/// A later opset may give an operator another meaning.
inline constexpr int kNewestOpset = 28;

/// Null if Plumb has no operator of the node's name.
const Operator* find_operator(const model::Node& node);
/// The node must have passed check_supported.
Importer importer_for(const model::Node& node);

using Attributes = decltype(model::Node::attributes);

/// Imports a standard operator of the newest opset as part of the call's node. An input may be
/// none.
Operands import_as(const Call& call, const std::string& op_type, Attributes attributes,
                   const Exprs& inputs, size_t output_count = 1);

/// Throws UnsupportedError, listing every operator and type of the model that Plumb lacks.
void check_supported(const model::Model& model);

}  // namespace plumb::import
