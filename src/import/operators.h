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
Operators movement_operators();
Operators normalization_operators();
Operators pooling_operators();
Operators quantization_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resize_operators();
Operators sampling_operators();
Operators selection_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();

Operands import_custom(const Call& call);

/// The node must have passed check_supported.
Importer importer_for(const model::Node& node);

/// Throws UnsupportedError, listing every operator and type of the model that Plumb lacks.
void check_supported(const model::Model& model);

}  // namespace plumb::import
