#pragma once

#include <vector>

#include "plumb/model.h"

namespace plumb::quantization {

/// People save a whole data set as one array, though the model's batch size is fixed. This gives
/// the number of the model's batches in such a set, and otherwise 1.
int64_t batches_in(const Tensors& set, const std::vector<TensorInfo>& inputs);

/// One of `batches` equal parts of each tensor's first axis.
Tensors batch_of(Tensors set, int64_t batch, int64_t batches);

}  // namespace plumb::quantization
