#pragma once

#include "matrix/warp_matrix.cuh"

// The rest of the kernel's instructions. The host tests put plain C++ in the place of this file.
// MMA_TYPES, which source.cpp defines, names the operands' types: ".u8.s8".
namespace mma {

// Starts a copy of 16 bytes to shared memory. If `bytes` is 0, it reads nothing and writes zeros.
DEVICE void copy_piece(void* to, const void* from, u32 bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
               "l"(from), "r"(bytes)
               : "memory");
}

DEVICE void prefetch_to_l2(const void* line) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
}

// Tensor cores would drop the low bits.
DEVICE u32 round_to_tf32(u32 bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

// Like multiply_add(), each takes 32 bytes of the sum from 16 rows and 8 columns.
#define MMA_PRODUCT(shape, sum, constraint)                                    \
  asm("mma.sync.aligned." shape ".row.col" sum MMA_TYPES sum                   \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"       \
      : constraint(c[0]), constraint(c[1]), constraint(c[2]), constraint(c[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))

DEVICE void multiply_tf32(float* c, const u32 (&a)[4], u32 b_low, u32 b_high) {
  MMA_PRODUCT("m16n8k8", ".f32", "+f");
}

DEVICE void multiply_bytes(float* c, const u32 (&a)[4], u32 b_low, u32 b_high) {
  MMA_PRODUCT("m16n8k32", ".f32", "+f");
}

DEVICE void multiply_bytes(int* c, const u32 (&a)[4], u32 b_low, u32 b_high) {
#if __CUDA_ARCH__ >= 800
  MMA_PRODUCT("m16n8k32", ".s32", "+r");
#else
  LANES(4) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32" MMA_TYPES ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(c[l % 2 * 2]), "+r"(c[l % 2 * 2 + 1])
        : "r"(a[l]), "r"(l < 2 ? b_low : b_high));
  }
#endif
}

#undef MMA_PRODUCT

// Whether this warp is the last of `count` to arrive. That one sees all that the others wrote
// before, and leaves the counter at zero.
DEVICE bool arrives_last(u32* counter, u32 count) {
  __syncwarp();
  u32 before = 0;
  if (threadIdx.x % 32 == 0) {
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(counter), "r"(count - 1)
                 : "memory");
  }
  __syncwarp();
  return __shfl_sync(~0u, before, 0) == count - 1;
}

template <int Threads>
DEVICE void sync_named(int id) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(Threads) : "memory");
}

// Keeps the compiler from moving the making of a value past this point.
DEVICE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
DEVICE void pin(int& value) { asm volatile("" : "+r"(value)::"memory"); }

}  // namespace mma
