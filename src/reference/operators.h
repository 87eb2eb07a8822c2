#pragma once

#include "reference/call.h"

namespace plumb::reference {

/// Null if the reference cannot evaluate the node.
const Operator* find_operator(const model::Node& node);

// Each family is in the file of its name.
Operators attention_operators();
Operators binary_operators();
Operators control_operators();
Operators convolution_operators();
Operators einsum_operators();
Operators generate_operators();
Operators index_operators();
Operators layout_operators();
Operators normalize_operators();
Operators order_operators();
Operators pool_operators();
Operators product_operators();
Operators quantize_operators();
Operators recurrent_operators();
Operators reduce_operators();
Operators resize_operators();
Operators sample_operators();
Operators sequence_operators();
Operators signal_operators();
Operators unary_operators();

}  // namespace plumb::reference
