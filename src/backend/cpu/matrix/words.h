#pragma once

#include "backend/cpu/simd/codes.h"
#include "backend/cpu/weights.h"

namespace plumb::backend::cpu {

/// How a product's operands are read. The processor multiplies four 8-bit codes along the summed
/// axis at once, so integer operands are taken as words of four. Those are cut, packed and copied
/// just as F32 elements are, and only the innermost loop differs.
class Elements {
 public:
  Elements(const plan::View& left, const Resources& resources)
      : type_(resources.buffers[left.buffer].dtype) {}

  const VectorProducts& simd() const {
    if (!are_words()) return vector_products();
    return type_ == DType::U8 ? code_products().unsigned_left : code_products().signed_left;
  }

  DType type(DType stored) const { return are_words() ? DType::F32 : stored; }
  Slot slot(Slot stored) const { return {stored.id, type(stored.dtype), stored.constant}; }

  /// The summed axis is counted from the last, which is 0.
  plan::View view(plan::View stored, int summed_axis = 0) const {
    if (!are_words()) return stored;
    const size_t summed = stored.dims.size() - 1 - summed_axis;
    stored.offset = floor_div(stored.offset, kCodesInWord);
    stored.dims[summed] = floor_div(stored.dims[summed], kCodesInWord);
    for (Size& stride : stored.strides) stride = floor_div(stride, kCodesInWord);
    stored.strides[summed] = 1;
    return stored;
  }

  static constexpr int64_t kCodesInWord = 4;

 private:
  bool are_words() const { return is_integer(type_); }

  DType type_;
};

}  // namespace plumb::backend::cpu
