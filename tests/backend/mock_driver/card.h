#pragma once

#include <cuda.h>

// A libcuda.so.1 that reports any GPU and driver, and runs no kernel. It refuses what that GPU
// would refuse: another architecture's code, too much shared memory, and Hopper's features on
// others. It has only the functions that a driver for CUDA 12.3 has.
namespace mock {

/// From $PLUMB_MOCK_GPU, such as "86 12040": the architecture, or 0 for no GPU, and CUDA's version.
struct Card {
  int architecture = 0;
  int cuda_version = 0;
  int multiprocessors = 0;
  int shared_kib = 0;  ///< The most that a block can have.
  int cache_mib = 0;
};

const Card& card();

/// Notes a call of some kind. A test asks for the totals with `int mock_calls(const char* kind)`.
void count(const char* kind);

}  // namespace mock
