#pragma once

#include <string>
#include <vector>

#include "model/graph.h"

namespace plumb::model {

/// Validates a model built or changed in memory, puts its nodes in dependency order and numbers
/// them. A node keeps its label if that is unique, and its opset if it has one. Throws ModelError.
void finalize(Model& model);

/// The nodes of the main graph that `outputs` need when `inputs` are given. Both may name any
/// tensor. The result takes only what it reads: first of `inputs`, then of the model's own inputs.
/// Labels are kept, and ids start again from 0. Throws UsageError for an unknown name.
Model extract(const Model& model, const std::vector<ValueInfo>& inputs,
              const std::vector<std::string>& outputs);

/// The model in which those optional inputs that are among `given` are required ones, after the
/// others and without their defaults. Nodes keep their ids.
Model with_inputs(Model model, const Tensors& given);

/// The declaration of a tensor with this one's type and fixed shape.
ValueInfo declare(std::string name, DType dtype, const Shape& shape);

}  // namespace plumb::model
