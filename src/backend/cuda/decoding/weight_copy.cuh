#pragma once

#include "matrix/warp_matrix.cuh"
#if __CUDA_ARCH__ >= 900
#include "hopper/ptx.cuh"
#endif

// Brings a block's weights to shared memory, starting before the kernels ahead have ended. A column
// has Depth terms. `ends(k)` gives where column k goes and where it comes from.

struct ColumnEnds {
  T* to;
  const T* from;
};

#if __CUDA_ARCH__ >= 900
// The last warp asks for Batch columns at a time, with two batches under way, until the kernels
// ahead end; then it asks for the rest. All at once would fill the memory system's queues, and
// every load of the kernel that is still running would wait in them.
template <int Depth, int Batch>
struct WeightCopy {
  u64* barriers;  // For even batches, for odd ones, and for the end of the kernels ahead.
  int batches = 0;

  DEVICE hopper::Barrier barrier(int k) const { return {shared_address(barriers + k)}; }
  DEVICE static bool is_copier() { return threadIdx.x / 32 == blockDim.x / 32 - 1; }
  DEVICE void await_batch(int batch) const {
    if (batch >= 0) barrier(batch % 2).wait(batch / 2 % 2);
  }

  DEVICE bool is_due() const {
    u32 due;
    asm volatile(
        "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], 0;"
        " selp.b32 %0, 1, 0, p; }"
        : "=r"(due)
        : "r"(barrier(2).address)
        : "memory");
    return __any_sync(~0u, due);
  }

  // The hint keeps the weights from pushing activations out of L2.
  DEVICE static void copy(ColumnEnds column, hopper::Barrier arrived) {
    asm volatile(
        "{ .reg .b64 once; createpolicy.fractional.L2::evict_first.b64 once, 1.0;"
        " cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1], %2, [%3], once; }" ::"r"(shared_address(column.to)),
        "l"(column.from), "n"(2 * Depth), "r"(arrived.address)
        : "memory");
  }

  // In the place of grid_wait().
  template <class Ends>
  DEVICE void copy_and_wait(int columns, Ends ends) {
    if (threadIdx.x < 3) {
      barrier(threadIdx.x).init(1);
      hopper::publish_barriers();
    }
    __syncthreads();
    for (int next = 0; is_copier() && next < columns; ++batches) {
      await_batch(batches - 2);
      const int end = is_due() ? columns : least(next + Batch, columns);
      if (threadIdx.x % 32 == 0) barrier(batches % 2).expect((end - next) * 2 * Depth);
      __syncwarp();
      for (int k = next + threadIdx.x % 32; k < end; k += 32) copy(ends(k), barrier(batches % 2));
      next = end;
    }
    grid_wait();
    if (threadIdx.x == 0) barrier(2).arrive();
  }

  // A __syncthreads() must follow.
  DEVICE void finish() const { LANES(2) await_batch(batches - 2 + l); }
};
#else
template <int Depth, int Batch>
struct WeightCopy {
  u64* barriers;

  template <class Ends>
  DEVICE void copy_and_wait(int columns, Ends ends) const {
    for (u32 i = threadIdx.x; i < columns * (Depth / 8); i += blockDim.x) {
      const ColumnEnds column = ends(i / (Depth / 8));
      copy_async(column.to + i % (Depth / 8) * 8, column.from + i % (Depth / 8) * 8, true);
    }
    close_copy_group();
  }
  DEVICE void finish() const { await_copy_groups<0>(); }
};
#endif
