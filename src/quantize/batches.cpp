#include "quantize/batches.h"

#include <algorithm>

#include "reference/array.h"

namespace plumb::quantization {

int64_t batches_in(const Tensors& set, const std::vector<TensorInfo>& inputs) {
  int64_t batches = 0;
  for (const TensorInfo& input : inputs) {
    const auto given = set.find(input.name);
    if (given == set.end() || input.shape.empty() || input.shape[0] < 1 ||
        given->second.rank() != std::ssize(input.shape))
      return 1;
    const int64_t extent = given->second.shape()[0];
    if (extent % input.shape[0] != 0 || (batches != 0 && batches != extent / input.shape[0]))
      return 1;
    batches = extent / input.shape[0];
  }
  return std::ssize(set) == std::ssize(inputs) ? std::max<int64_t>(batches, 1) : 1;
}

Tensors batch_of(Tensors set, int64_t batch, int64_t batches) {
  for (auto& [name, tensor] : set) {
    if (batches == 1) continue;
    const int64_t size = tensor.shape()[0] / batches;
    tensor = reference::slice(tensor, 0, batch * size, size);
  }
  return set;
}

}  // namespace plumb::quantization
