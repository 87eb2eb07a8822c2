#pragma once

#include "backend/cuda/libraries/cudnn_api.h"
#include "backend/cuda/libraries/library.h"

namespace plumb::backend::cuda::cudnn {

/// A request as cuDNN's operation graph.
struct Operations {
  Descriptor graph{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
  /// The tensor with id i + 1 is at operands[i].
  std::vector<Pointer> operands;
  /// Attention's, which is passed from the host as the tensor after those.
  std::optional<float> scale;
};

/// Nothing for what cuDNN cannot compute as the contract demands.
std::optional<Operations> describe(const Request& request, cudnnHandle_t handle);

}  // namespace plumb::backend::cuda::cudnn
