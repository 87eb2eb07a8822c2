#pragma once

#include "accuracy/explain/trace.h"

namespace plumb::accuracy {

/// Of each float tensor that a kernel stores, unless it is all zeros, in the order of the kernels.
std::vector<TensorRange> ranges_of(const Trace& trace);

}  // namespace plumb::accuracy
