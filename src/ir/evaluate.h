#pragma once

#include <functional>

#include "ir/ops.h"

/// The parts of ir::evaluate, one overload for each operator that it takes.
namespace plumb::ir::host {

struct Call {
  const std::vector<Tensor>& operands;
  DType dtype;  ///< The result's declared type.
  Shape shape;
};

Tensor compute(const Elementwise& op, const Call& call);
Tensor compute(const Reduce& op, const Call& call);
Tensor compute(const Scan& op, const Call& call);
Tensor compute(const Scatter& op, const Call& call);
Tensor compute(const MatMul& op, const Call& call);

Tensor compute(const Iota& op, const Call& call);
Tensor compute(const Cast& op, const Call& call);
Tensor compute(const Reshape& op, const Call& call);
Tensor compute(const Transpose& op, const Call& call);
Tensor compute(const Broadcast& op, const Call& call);
Tensor compute(const Slice& op, const Call& call);
Tensor compute(const Concat& op, const Call& call);
Tensor compute(const Pad& op, const Call& call);
Tensor compute(const Remap& op, const Call& call);
Tensor compute(const Gather& op, const Call& call);
Tensor compute(const Index& op, const Call& call);
Tensor compute(const WrapIndex& op, const Call& call);

/// Covers [0, count) with ranges that fit in the cache, on every core.
void in_chunks(int64_t count, const std::function<void(int64_t begin, int64_t end)>& body);

}  // namespace plumb::ir::host
