// Stands in for matrix/warp_matrix.cuh, in a kernel that does not include mma/ptx.cuh.

using Element = f16;
using RightElement = f16;
#include "warp.h"

template <class Half>
void multiply_add(float* c, const u32 (&a)[4], u32 b_low, u32 b_high) {
  multiply_fragments<Half, Half>(c, a, b_low, b_high);
}
