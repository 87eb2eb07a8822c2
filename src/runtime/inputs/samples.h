#pragma once

#include "import/import.h"

/// Seeded inputs that are valid for a model.
namespace plumb::runtime {

/// For each parameter of the graph: the smallest extent that its values index, or 0 if none.
Dims find_index_limits(const ir::Graph& graph);

/// Floats are standard normal. An index is uniform below `index_limit`, if that is positive. Bytes
/// take any value. Other integers and Bools are 1, as a mask that hides nothing is.
Tensor sample_tensor(const std::string& name, DType dtype, const Shape& shape, int64_t index_limit,
                     uint64_t seed);

}  // namespace plumb::runtime
