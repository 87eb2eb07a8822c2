#pragma once

#include "ir/graph.h"

namespace plumb::plan {

/// Whether the model is written in fp16 or bf16, so that its author chose each stretch of fp32.
/// An fp32 network that merely takes and gives halves is not.
bool is_half_model(const ir::Graph& graph);

}  // namespace plumb::plan
