#pragma once

#include <map>
#include <string>
#include <vector>

#include "plumb/model.h"

// Edits of a source graph. Each gives a new model, to which every accuracy tool applies.
namespace plumb {

/// A model's weights are its initializers and the tensors of its Constant nodes, in subgraphs too.
/// A name that several subgraphs each define for themselves is left out.
PLUMB_API std::vector<TensorInfo> list_weights(const Model& model);

/// A copy of one weight. Throws InputError for an unknown name.
PLUMB_API Tensor read_weight(const Model& model, const std::string& name);

/// The model with copies of these tensors in place of its weights of the same names. A tensor must
/// have its weight's shape. Floats of another width, and integers of another width, are converted
/// if their values fit. Throws InputError otherwise.
PLUMB_API Model with_weights(const Model& model, const Tensors& weights);

/// The model with these element types for the named inputs and outputs. Each is converted by a Cast
/// node at the edge of the graph. Throws UsageError for an unknown name.
PLUMB_API Model with_types(const Model& model, const std::map<std::string, DType>& types);

}  // namespace plumb
