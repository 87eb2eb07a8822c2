#pragma once

#include "codegen/prelude.cuh"

// Fills the memory through which a grid's blocks exchange states with kUnwritten.
extern "C" __global__ void clear_history(uint4* pieces, i64 count) {
  grid_wait();
  for (i64 i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    pieces[i] = {~0u, ~0u, ~0u, ~0u};
}
