#pragma once

#include "matrix/warp_matrix.cuh"
#if __CUDA_ARCH__ >= 900
#include "hopper/ptx.cuh"
#endif

// Multiplies up to 8 rows by one or two matrices of weights. The source first defines T and idx.
//
// A block has Columns columns of each matrix. It asks for all of their weights before it waits for
// the kernels ahead of it, so they come from memory while those kernels still run. The weights are
// the tensor cores' large operand and the rows their small one. The warps share the depth, and
// their sums are added in order.

template <int Products, int AllColumns, int Depth, int Columns>
struct Matvec {
  static constexpr int kThreads = 256, kWarps = kThreads / 32;
  // Four lanes read a chunk of 32 terms. An odd number of them puts two columns in different banks.
  static constexpr int kChunks = (Depth + 31) / 32, kPitch = (kChunks | 1) * 32;
  static constexpr int kHeld = Products * Columns, kTiles = (kHeld + 15) / 16;

  // The rows [rows][Depth] follow it, and then the warps' sums [kWarps][rows][kHeld].
  struct Shared {
    char for_merge_row[496];
    u64 arrived;
    alignas(16) T weights[kHeld][kPitch];
  };

  int rows;
  Shared& shared = *dynamic_shared<Shared>();
  T* x = reinterpret_cast<T*>(&shared + 1);
  float* parts = reinterpret_cast<float*>(x + rows * Depth);
  int first_column = blockIdx.x * Columns;
  int columns = least(Columns, AllColumns - first_column);

  DEVICE void expect_weights() const {
#if __CUDA_ARCH__ >= 900
    const hopper::Barrier arrived{shared_address(&shared.arrived)};
    if (threadIdx.x == 0) {
      arrived.init(1);
      hopper::publish_barriers();
      arrived.expect(Products * columns * Depth * sizeof(T));
    }
    __syncthreads();
#endif
  }

  // Bulk copies leave the load units free for the kernel that is still running, and the hint keeps
  // the weights from pushing activations out of L2.
  DEVICE void fetch_weights(int product, const T* weights, i64 pitch) const {
    T(*to)[kPitch] = shared.weights + product * Columns;
    weights += first_column * pitch;
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x >= columns) return;
    asm volatile(
        "{ .reg .b64 once; createpolicy.fractional.L2::evict_first.b64 once, 1.0;"
        " cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1], %2, [%3], once; }" ::"r"(shared_address(to[threadIdx.x])),
        "l"(weights + threadIdx.x * pitch), "n"(2 * Depth), "r"(shared_address(&shared.arrived))
        : "memory");
#else
    copy_rows(to[0], kPitch, weights, pitch, columns);
#endif
  }

  DEVICE static void copy_rows(T* to, int to_pitch, const T* from, i64 pitch, int count) {
    for (u32 i = threadIdx.x; i < count * (Depth / 8); i += kThreads) {
      const u32 row = i / (Depth / 8), term = i % (Depth / 8) * 8;
      copy_async(to + row * to_pitch + term, from + row * pitch + term, true);
    }
    close_copy_group();
  }

  DEVICE void fetch_rows(const T* a, i64 pitch) const {
    grid_wait();
    copy_rows(x, Depth, a, pitch, rows);
  }

  // For rows that the block has computed itself, which other kernels may want too.
  DEVICE void publish_rows(T* a) const {
    for (int i = 8 * threadIdx.x; blockIdx.x == 0 && i < rows * Depth; i += 8 * kThreads)
      store<8>(a + i, load<8>(x + i));
  }

  // Lane 4 g + t has piece t of a chunk, for row g and for columns g and g + 8 of each tile. That
  // is the order of mma's operands, but for a permutation of the terms that both have.
  DEVICE void multiply() const {
    // With few tiles, further sets of sums keep the tensor core from waiting for itself.
    constexpr int kSets = kTiles == 1 ? 4 : kTiles == 2 ? 2 : 1;
    const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    float sums[kSets][kTiles][4] = {};
    UNROLL for (int turn = 0; turn * kWarps < kChunks; ++turn) {
      const int term = (turn * kWarps + warp) * 32 + 8 * t;
      const bool exists = (turn + 1) * kWarps * 32 <= Depth || term < Depth;
      const auto piece = [&](const T* row, bool held) {
        return exists && held ? load<8>(row + term) : Pack<T, 8>{};
      };
      const Pack<T, 8> b = piece(x + least(g, rows - 1) * Depth, true);
      UNROLL for (int tile = 0; tile < kTiles; ++tile) {
        const T* column = shared.weights[16 * tile + g];
        const Pack<T, 8> upper = piece(column, 16 * tile + g < kHeld);
        const Pack<T, 8> lower = piece(column + 8 * kPitch, 16 * tile + 8 + g < kHeld);
        LANES(2) {
          const u32 a[4] = {upper.words[2 * l], lower.words[2 * l], upper.words[2 * l + 1],
                            lower.words[2 * l + 1]};
          multiply_add<T>(sums[(2 * turn + l) % kSets][tile], a, b.words[2 * l],
                          b.words[2 * l + 1]);
        }
      }
    }
    UNROLL for (int tile = 0; tile < kTiles; ++tile) LANES(4) {
      const int row = 2 * t + l % 2, held = 16 * tile + l / 2 * 8 + g;
      float sum = sums[0][tile][l];
      UNROLL for (int set = 1; set < kSets; ++set) sum += sums[set][tile][l];
      if (row < rows && held < kHeld) parts[(warp * rows + row) * kHeld + held] = sum;
    }
  }

  DEVICE void await_operands() const {
    await_copy_groups<0>();
    __syncthreads();
#if __CUDA_ARCH__ >= 900
    hopper::Barrier{shared_address(&shared.arrived)}.wait(0);
#endif
  }

  // One thread's results of one product: a column, in every kRowStep-th row. Both products give a
  // thread the same points, so the second can read what the first has stored.
  template <class Epilogue>
  struct Output {
    static constexpr int kRowStep = kThreads / Columns;
    const Matvec& block;
    const Epilogue& epilogue;
    int own = threadIdx.x % Columns, first_row = threadIdx.x / Columns;
    bool exists = own < block.columns && first_row < least(kRowStep, block.rows);
    idx column = block.first_column + least(own, block.columns - 1);
    typename Epilogue::Constants constants = epilogue.constants(column);
    typename Epilogue::Inputs inputs;

    DEVICE void fetch_inputs() {
      if (exists) inputs = epilogue.inputs(epilogue.row(first_row), column);
    }

    DEVICE void store(int product) {
      _Pragma("unroll 1") for (int row = first_row; exists && row < block.rows; row += kRowStep) {
        const typename Epilogue::Row at = epilogue.row(row);
        if (kRowStep < 8 && row != first_row) inputs = epilogue.inputs(at, column);
        float sum[1] = {};
        LANES(kWarps)
        sum[0] += block.parts[(l * block.rows + row) * kHeld + product * Columns + own];
        epilogue.store(at, column, epilogue.compute(at, column, constants, inputs, sum));
      }
    }
  };
};
