#include "backend/cuda/libraries/split_bias.h"

#include <cmath>

namespace plumb::backend::cuda {
namespace {

constexpr int64_t kHalfBytes = 2;

/// In elements, so that the remainders are as well aligned as the rounded values.
int64_t start_of_remainders(int64_t count) {
  return static_cast<int64_t>(padded(count * kHalfBytes)) / kHalfBytes;
}

Tensor in_two_halves(const Tensor& bias, DType half) {
  const Tensor rounded = bias.to(half).to(DType::F32);
  const int64_t start = start_of_remainders(bias.count());
  std::vector<float> parts(2 * start);
  for (int64_t i = 0; i < bias.count(); ++i) {
    parts[i] = rounded.values<float>()[i];
    parts[start + i] = std::isfinite(parts[i]) ? bias.values<float>()[i] - parts[i] : 0;
  }
  return Tensor({2 * start}, parts).to(half);
}

}  // namespace

std::optional<PackedConstant> split_bias(const plan::PlainEpilogue& epilogue,
                                         const std::vector<plan::Buffer>& buffers) {
  if (!epilogue.bias || epilogue.residual) return std::nullopt;
  const plan::Buffer& bias = buffers[epilogue.bias->buffer];
  const DType half = buffers[epilogue.output.buffer].dtype;
  if (bias.role != plan::Buffer::Role::Constant || bias.dtype != DType::F32 || !is_half(half))
    return std::nullopt;
  return PackedConstant{epilogue.bias->buffer, fmt::format("two of {}", to_string(half)),
                        [half](const Tensor& values) { return in_two_halves(values, half); }};
}

void use_split_bias(Request& request, const std::vector<plan::Buffer>& buffers) {
  Operand& bias = request.bias.value();
  const int64_t count = buffers[bias.pointer.index].count.constant();
  bias.pointer = {Pointer::Space::Packed, 0, bias.pointer.byte_offset / 2};
  bias.dtype = request.output.dtype;

  Operand& remainder = request.residual.emplace(request.output);
  remainder.pointer = bias.pointer;
  remainder.pointer.byte_offset += start_of_remainders(count) * kHalfBytes;
  remainder.strides.assign(remainder.dims.size(), 0);
  remainder.strides.back() = bias.strides.back();
}

}  // namespace plumb::backend::cuda
