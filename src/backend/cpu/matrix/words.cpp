#include "backend/cpu/matrix/words.h"

#include "backend/cpu/simd/codes.h"
#include "core/align.h"

namespace plumb::backend::cpu {
namespace {

constexpr int64_t kCodesInWord = 4;

/// True of weights that were quantised to 7 bits, as ONNX Runtime's reduce_range does.
bool has_small_pairs(const int8_t* codes, int64_t count) {
  for (int64_t i = 0; i < count; i += 2) {
    if (std::abs(codes[i]) + std::abs(codes[i + 1]) > 128) return false;
  }
  return true;
}

}  // namespace

const VectorProducts& Elements::simd() const {
  if (!are_words()) return vector_products();
  return type_ == DType::U8 ? code_products().unsigned_left : code_products().signed_left;
}

const VectorProducts& Elements::simd(const Panels& right, int64_t batches) const {
  const VectorProducts& faster = code_products().small_right;
  const bool gains = type_ == DType::U8 && faster.multiply_block != simd().multiply_block;
  const int64_t codes = batches * right.depth * right.padded_cols * kCodesInWord;
  return gains && has_small_pairs(static_cast<const int8_t*>(right.data), codes) ? faster : simd();
}

Slot Elements::slot(const plan::View& stored) const {
  Slot found = resources_.slot(stored.buffer);
  found.dtype = type(found.dtype);
  return found;
}

Tensor Elements::tensor(const Tensor& stored) const {
  if (!are_words()) return stored;
  return aligned(
      Tensor::borrow(DType::F32, {stored.count() / kCodesInWord}, stored.data(), stored.owner()));
}

plan::View Elements::view(plan::View stored, int summed_axis) const {
  if (!are_words()) return stored;
  const size_t summed = stored.dims.size() - 1 - summed_axis;
  stored.offset = floor_div(stored.offset, kCodesInWord);
  stored.dims[summed] = floor_div(stored.dims[summed], kCodesInWord);
  for (Size& stride : stored.strides) stride = floor_div(stride, kCodesInWord);
  stored.strides[summed] = 1;
  return stored;
}

}  // namespace plumb::backend::cpu
