#include <bit>
#include <cmath>

#include "reference/reference.h"

namespace plumb::reference {

Tensor round_significands(const Tensor& tensor, int bits) {
  if (bits >= 53) return tensor.to(DType::F64);
  Tensor result = tensor.dtype() == DType::F64 ? tensor.clone() : tensor.to(DType::F64);
  const int dropped = 53 - bits;
  const uint64_t mask = (uint64_t{1} << dropped) - 1;
  for (double& value : result.values<double>()) {
    const auto word = std::bit_cast<uint64_t>(value);
    const uint64_t nudge = (mask >> 1) + ((word >> dropped) & 1);
    if (std::isfinite(value)) value = std::bit_cast<double>((word + nudge) & ~mask);
  }
  return result;
}

}  // namespace plumb::reference
