#pragma once

#include "codegen/prelude.cuh"

// The tensor-core and copy instructions of one warp. sm_75 has no bf16, and copies only through
// registers.

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// For kernels whose time is one chain of instructions. From sm_90 on, the compiler reads a slow
// special register for this address wherever it is used, unless a shuffle hides where it came from.
template <class T>
DEVICE T* held_dynamic_shared() {
  const u32 address = __shfl_sync(~0u, shared_address(dynamic_shared<T>()), 0);
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

// Starts a copy of 16 bytes to shared memory. If it is not `valid`, it reads nothing and writes
// zeros.
DEVICE void copy_async(void* to, const void* from, bool valid) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(valid ? 16 : 0)
               : "memory");
#else
  *static_cast<uint4*>(to) = valid ? *static_cast<const uint4*>(from) : uint4{};
#endif
}

DEVICE void close_copy_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's groups but the latest `Pending`.
template <int Pending>
DEVICE void await_copy_groups() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

// Four 8x8 matrices of halves. Lane 8 m + r gives the address of row r of matrix m.
template <bool Transposed>
DEVICE void load_matrices(u32 (&to)[4], const void* row) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row)));
  }
}

// c (16x8) += a (16x16) b (16x8). Lane 4 g + t has c's columns 2 t and 2 t + 1 of row g, then those
// of row g + 8.
#define WARP_PRODUCT(type)                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))

template <class T>
DEVICE void multiply_add(float* c, const u32 (&a)[4], u32 b_low, u32 b_high) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kSame<T, f16>) {
    WARP_PRODUCT("f16");
  } else {
    WARP_PRODUCT("bf16");
  }
#else
  static_assert(kSame<T, f16>);
  LANES(2) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[2 * l]), "r"(a[2 * l + 1]), "r"(l == 0 ? b_low : b_high));
  }
#endif
}
