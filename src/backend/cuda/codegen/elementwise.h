#pragma once

#include "backend/cuda/codegen/code.h"
#include "backend/cuda/codegen/program.h"

namespace plumb::backend::cuda::codegen {

inline constexpr int kElementwiseThreads = 256;

/// The body of a kernel without reductions, with one vector of points for each thread.
struct ElementwiseCode {
  Code code;
  Size threads;
  std::string_view tactic;
};

/// `block` is an expression for the number of the thread's block.
ElementwiseCode elementwise_code(const plan::Kernel& kernel, Parameters& parameters,
                                 std::string_view block);

}  // namespace plumb::backend::cuda::codegen
