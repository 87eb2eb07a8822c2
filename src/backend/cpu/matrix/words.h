#pragma once

#include "backend/cpu/matrix/panels.h"
#include "backend/cpu/weights.h"

namespace plumb::backend::cpu {

/// How a product's operands are read. The processor multiplies four 8-bit codes along the summed
/// axis at once, so integer operands are taken as words of four. Those are cut, packed and copied
/// just as F32 elements are, and only the innermost loop differs.
class Elements {
 public:
  Elements(const plan::View& left, const Resources& resources)
      : resources_(resources), type_(resources.buffers[left.buffer].dtype) {}

  const VectorProducts& simd() const;
  /// The fastest loops that are exact for this right operand.
  const VectorProducts& simd(const Panels& right, int64_t batches) const;

  DType type(DType stored) const { return are_words() ? DType::F32 : stored; }
  Slot slot(const plan::View& stored) const;
  Tensor tensor(const Tensor& stored) const;
  /// The summed axis is counted from the last, which is 0.
  plan::View view(plan::View stored, int summed_axis = 0) const;

 private:
  bool are_words() const { return is_integer(type_); }

  const Resources& resources_;
  DType type_;
};

}  // namespace plumb::backend::cpu
