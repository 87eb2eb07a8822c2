#include "backend/cuda/libraries/library.h"

#include <numeric>

namespace plumb::backend::cuda {

int64_t Operand::alignment() const {
  return std::gcd(pointer.byte_offset, static_cast<int64_t>(kBufferAlignment));
}

Operand operand_of(const plan::View& view, const std::vector<plan::Buffer>& buffers,
                   const Bindings& sizes) {
  const DType dtype = buffers[view.buffer].dtype;
  const int64_t offset = view.offset.evaluate(sizes) * static_cast<int64_t>(byte_size(dtype));
  return {{Pointer::Space::Buffer, view.buffer, offset},
          dtype,
          evaluate(view.dims, sizes),
          evaluate(view.strides, sizes)};
}

}  // namespace plumb::backend::cuda
