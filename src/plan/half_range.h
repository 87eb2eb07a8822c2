#pragma once

#include <functional>
#include <vector>

#include "plan/step.h"

/// Where a step may round a finite value to fp16's infinity, and so has to be watched as it runs.
namespace plumb::plan {

/// The least magnitude that rounds to infinity. fp16's largest number is 65504.
inline constexpr int kHalfOverflow = 65520;

/// For each instruction, whether it is a Store to fp16 of a value that may be too large. A copy of
/// halves is not, nor is a sigmoid. Nor is the result of the model's own cast to fp16, which has
/// become infinite by then, as the model asks.
std::vector<bool> stores_that_may_overflow(const Kernel& kernel,
                                           const std::function<DType(BufferId)>& type_of);

std::vector<BufferId> buffers_that_may_overflow(const Step& step,
                                                const std::vector<Buffer>& buffers);

}  // namespace plumb::plan
