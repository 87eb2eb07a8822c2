#include "backend/cuda/attention/packed_bias.h"

#include <fmt/core.h>

#include <functional>

#include "core/integers.h"

namespace plumb::backend::cuda::attention {
namespace {

constexpr int64_t kBlockRows = 8;
constexpr int64_t kBlockKeys = 16;

/// An axis along which the bias is broadcast has one element.
Dims distinct_dims(const plan::View& bias) {
  Dims dims = bias.dims;
  for (const int axis : {0, 1})
    if (bias.strides[axis] == 0) dims[axis] = 1;
  return dims;
}

Tensor in_blocks(const Shape& dims, const Shape& strides, int64_t offset, const Tensor& values) {
  const int64_t rows = round_up(dims[2], kBlockRows), keys = round_up(dims[3], kBlockKeys);
  Tensor packed(DType::F32, {dims[0] * dims[1], rows, keys});
  for (int64_t plane = 0; plane < dims[0] * dims[1]; ++plane) {
    const float* from = values.values<float>().data() + offset + plane / dims[1] * strides[0] +
                        plane % dims[1] * strides[1];
    float* to = packed.values<float>().data() + plane * rows * keys;
    for (int64_t row = 0; row < dims[2]; ++row) {
      for (int64_t key = 0; key < dims[3]; ++key) {
        const int64_t block =
            (row - row % kBlockRows) * keys + (key - key % kBlockKeys) * kBlockRows;
        const int64_t lane = row % kBlockRows * 4 + key % 8 / 2;
        to[block + 4 * lane + key / 8 % 2 * 2 + key % 2] =
            from[row * strides[2] + key * strides[3]];
      }
    }
  }
  return packed;
}

}  // namespace

bool can_pack_bias(const plan::Attention& work, const std::vector<plan::Buffer>& buffers) {
  if (!work.bias || buffers[work.bias->buffer].role != plan::Buffer::Role::Constant) return false;
  const auto dims = static_shape(distinct_dims(*work.bias));
  const auto strides = static_shape(work.bias->strides);
  return dims && strides && work.bias->offset.is_constant() && (*dims)[2] >= kBlockRows &&
         (*dims)[3] >= kBlockKeys && (*strides)[2] != 0 && (*strides)[3] != 0;
}

plan::View packed_bias_view(const plan::View& bias) {
  const Shape dims = static_shape(distinct_dims(bias)).value();
  const int64_t keys = round_up(dims[3], kBlockKeys), plane = round_up(dims[2], kBlockRows) * keys;
  return {bias.buffer,
          0,
          bias.dims,
          {dims[0] == 1 ? 0 : dims[1] * plane, dims[1] == 1 ? 0 : plane, keys, kBlockRows}};
}

PackedConstant pack_bias(const plan::View& bias) {
  const Shape dims = static_shape(distinct_dims(bias)).value();
  const Shape strides = static_shape(bias.strides).value();
  const int64_t offset = bias.offset.constant();
  return {bias.buffer,
          fmt::format("score-blocks-{}-{}-{}", to_string(dims), to_string(strides), offset),
          std::bind_front(in_blocks, dims, strides, offset)};
}

}  // namespace plumb::backend::cuda::attention
