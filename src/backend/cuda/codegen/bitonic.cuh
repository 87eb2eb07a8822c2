#pragma once

#include "codegen/prelude.cuh"

// The whole block sorts `count` entries of shared memory, a power of two, between two barriers.
template <class Entry>
DEVICE void bitonic_sort(Entry* entries, int count) {
  for (int size = 2; size <= count; size *= 2) {
    for (int gap = size / 2; gap > 0; gap /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < count / 2; pair += blockDim.x) {
        const int low = 2 * pair - (pair & (gap - 1));
        const Entry a = entries[low], b = entries[low + gap];
        if ((b < a) == ((low & size) == 0)) entries[low] = b, entries[low + gap] = a;
      }
    }
  }
  __syncthreads();
}
