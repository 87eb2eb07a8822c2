#include "ir/dequantize.h"

#include <algorithm>

#include "core/convert.h"
#include "core/file.h"
#include "core/parallel.h"

namespace plumb::ir {
namespace {

/// Writes the zero point or scale of each element of one row of codes, whose shape is `shape`.
void spread_over_row(const Tensor& parameter, const Blocks& blocks, const Shape& shape, int64_t row,
                     std::span<float> out) {
  const int rank = static_cast<int>(shape.size()), missing = rank - parameter.rank();
  const auto extent = [&](int axis) {
    return axis < missing ? 1 : parameter.shape()[axis - missing];
  };
  const auto served = [&](int axis) {
    return extent(axis) == 1 ? shape[axis] : axis == blocks.axis ? blocks.size : 1;
  };
  const float* next = parameter.values<float>().data();
  int64_t stride = extent(rank - 1);
  for (int axis = rank - 2; axis >= 0; row /= shape[axis], stride *= extent(axis), --axis)
    next += row % shape[axis] / served(axis) * stride;
  const int64_t run = served(rank - 1), length = std::ssize(out);
  if (run == 1) {
    std::copy_n(next, length, out.begin());
    return;
  }
  for (int64_t i = 0; i < length; i += run)
    std::fill_n(out.begin() + i, std::min(run, length - i), *next++);
}

Tensor dequantize(const Blocks& blocks, const std::vector<Constant>& operands) {
  const Tensor codes = operands[0].exact(), zero_points = operands[1].read(DType::F32);
  const Tensor scales = operands.size() > 2 ? operands[2].read(DType::F32) : Tensor::scalar(1.0F);
  Tensor result = Tensor::uninitialized(DType::F32, codes.shape());
  if (result.count() == 0) return result;
  const Shape shape = codes.rank() == 0 ? Shape{1} : codes.shape();
  const int64_t length = shape.back();
  parallel_for(result.count() / length, (1 << 16) / length + 1, [&](int64_t row, int64_t end) {
    std::vector<float> zero(length), scale(length);
    for (; row < end; ++row) {
      float* out = result.values<float>().data() + row * length;
      convert(codes.dtype(),
              static_cast<const std::byte*>(codes.data()) + row * length * byte_size(codes.dtype()),
              DType::F32, out, length);
      spread_over_row(zero_points, blocks, shape, row, zero);
      spread_over_row(scales, blocks, shape, row, scale);
      for (int64_t i = 0; i < length; ++i) out[i] = (out[i] - zero[i]) * scale[i];
    }
  });
  if (codes.count() > Constant::kSmall) evict(codes.owner(), codes.data(), codes.byte_count());
  return result;
}

}  // namespace

Constant fold_dequantize(const Dequantize& op, const std::vector<Constant>& operands) {
  const auto compute = [blocks = op.blocks, operands] { return dequantize(blocks, operands); };
  if (operands[0].count() <= Constant::kSmall) return {op.to, compute()};
  return Constant::deferred(op.to, operands[0].shape(), compute, operands[0].steps() + 1);
}

}  // namespace plumb::ir
