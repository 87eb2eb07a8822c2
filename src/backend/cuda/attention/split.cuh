#pragma once

#include "attention/flash.cuh"

// Attention for a few rows, with the keys split across the blocks of a column of the grid.
//
// Each block runs Flash over its own keys, which leaves it a part of every row: the largest score,
// the total weight and the weighted sums. The blocks of a cluster store those in the shared memory
// of the one that finishes the row. Others store them in the workspace, as [tile, row, split], for
// a second kernel. Either way they are merged in a fixed order. A tile has at most Rows rows.

template <class T, class Flash, int ValueDepth, int Rows, int Cluster>
struct SplitAttention {
  static constexpr int kPieces = ValueDepth / 4, kPartFloats = ValueDepth + 4;
  static constexpr int kWarps = Flash::kThreads / 32, kMostSplits = 128;

  // Four columns of a part.
  struct Piece {
    float peak = lowest<float>(), total = 0, sums[4] = {};

    DEVICE static Piece from(const float* part, int column) {
      const auto sums = load<4>(part + column);
      const auto weights = load<2>(part + ValueDepth);
      return {weights[0], weights[1], {sums[0], sums[1], sums[2], sums[3]}};
    }
    DEVICE void to(float* part, int column) const {
      store<4>(part + column, pack<float>(sums));
      if (column == 0) *reinterpret_cast<float2*>(part + ValueDepth) = {peak, total};
    }
    // This peak must be at least the other's.
    DEVICE void add(const Attention<T>& p, const Piece& other) {
      const float share = Flash::Weigher::weight(p, other.peak, peak);
      total += share * other.total;
      LANES(4) sums[l] += share * other.sums[l];
    }
  };

  template <int Count, class Get>
  DEVICE static Piece merged(const Attention<T>& p, Get get) {
    Piece pieces[Count], all;
    LANES(Count) pieces[l] = get(l);
    LANES(Count) all.peak = fmaxf(all.peak, pieces[l].peak);
    LANES(Count) all.add(p, pieces[l]);
    return all;
  }

  // Gives each of Lanes neighbouring lanes the merger of all their pieces.
  template <int Lanes>
  DEVICE static Piece merged_across(const Attention<T>& p, const Piece& own) {
    Piece all{own.peak};
    UNROLL for (int distance = 1; distance < Lanes; distance *= 2) {
      all.peak = fmaxf(all.peak, __shfl_xor_sync(~0u, all.peak, distance));
    }
    all.add(p, own);
    UNROLL for (int distance = 1; distance < Lanes; distance *= 2) {
      all.total += __shfl_xor_sync(~0u, all.total, distance);
      LANES(4) all.sums[l] += __shfl_xor_sync(~0u, all.sums[l], distance);
    }
    return all;
  }

  DEVICE static void finish(const Attention<T>& p, const Place& at, int row, int column,
                            Piece piece) {
    if (at.first_row + row >= p.queries || column >= p.value_depth) return;
    const float normalizer = p.normalizer(piece.total);
    LANES(4) piece.sums[l] = p.normalized(piece.sums[l], normalizer);
    p.watch.note(peak_rank(piece.sums));
    T* out = p.out.of(at.batch, at.head) + (at.first_row + row) * p.out.row_stride + column;
    store<4, 1>(out, pack<T>(piece.sums), p.value_depth - column);
  }

  // Row r goes to the block of rank r % Cluster.
  static constexpr int kOwnRows = (Rows + Cluster - 1) / Cluster;
  struct Shared {
    char bytes[sizeof(typename Flash::Shared) +
               (Cluster > 1 ? kOwnRows * Cluster * kPartFloats * sizeof(float) : 0)];
  };

  DEVICE static Attention<T> share_of(const Attention<T>& whole, int splits) {
    const int each = (u32(whole.keys) + 16 * splits - 1) / (16 * splits) * 16;
    const int first = least<int>(blockIdx.y * each, whole.keys);
    Attention<T> share = whole;
    share.keys = least(each, whole.keys - first);
    share.k.data += first * whole.k.row_stride;
    share.v.data += first * whole.v.row_stride;
    share.bias.data += first * whole.bias_key_stride;
    return share;
  }

  // All but the last few keys are older than the kernels ahead, so they can start out from memory.
  // L2 stays coherent with whatever those kernels write.
  DEVICE static void prefetch(const Attention<T>& p, const Place& at) {
    for (int key = threadIdx.x; key < least(p.keys, 4 * Flash::kThreads); key += Flash::kThreads) {
      const auto fetch_row = [&](const Heads<const T>& heads, int columns) {
        const T* row = heads.of(at.batch, at.key_head) + key * heads.row_stride;
        for (int column = 0; column < columns; column += 32)
          asm volatile("prefetch.global.L2 [%0];" ::"l"(row + column));
      };
      fetch_row(p.k, p.depth);
      fetch_row(p.v, p.value_depth);
    }
  }

  // The sweep asks for the bias only once its keys have come. This brings it to L1 along with them,
  // by way of a copy to the padding of their rows.
  DEVICE static void warm_bias(const Attention<T>& p, Flash& block) {
    const int key = threadIdx.x;
    if (p.bias.data == nullptr || key >= least(p.keys, Flash::kStageKeys)) return;
    const T* end_of_row = block.shared.operands.k[0][key + 1];
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(end_of_row - 2)),
                 "l"(p.bias_of(block.at.batch, block.at.head) + key * p.bias_key_stride)
                 : "memory");
  }

  // The parts that a block of a cluster is sent. An mbarrier counts their bytes, which takes far
  // less time than the fence of a barrier across the cluster.
  struct Inbox {
    float* parts;

    // It lies in the first part's padding.
    DEVICE u32 barrier() const { return shared_address(parts + ValueDepth + 2); }

    DEVICE void open() const {
      if (threadIdx.x == 0) {
        asm volatile(
            "mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(
                barrier())
            : "memory");
      }
      __syncwarp();
      asm volatile("barrier.cluster.arrive;" ::: "memory");
    }

    // Waits for all blocks' open().
    DEVICE void expect_parts() const {
      asm volatile("barrier.cluster.wait;" ::: "memory");
      const int rows = (Rows + Cluster - 1 - blockIdx.y) / Cluster;
      if (threadIdx.x == 0) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier()),
                     "r"(rows * Cluster * (ValueDepth + 2) * 4)
                     : "memory");
      }
      __syncwarp();
    }

    DEVICE void send(const Piece& piece, int row, int column) const {
      u32 start = shared_address(parts);
      asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(start) : "r"(row % Cluster));
      const u32 part = start + (row / Cluster * Cluster + blockIdx.y) * kPartFloats * 4;
      const u32 arrived = start + (ValueDepth + 2) * 4;
      asm volatile(
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
          " [%0], {%2, %3, %4, %5}, [%1];" ::"r"(part + 4 * column),
          "r"(arrived), "f"(piece.sums[0]), "f"(piece.sums[1]), "f"(piece.sums[2]),
          "f"(piece.sums[3])
          : "memory");
      if (column != 0) return;
      asm volatile(
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32"
          " [%0], {%2, %3}, [%1];" ::"r"(part + 4 * ValueDepth),
          "r"(arrived), "f"(piece.peak), "f"(piece.total)
          : "memory");
    }

    DEVICE void await() const {
      asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
      for (u32 done = 0; !done;) {
        asm volatile(
            "{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], 0;"
            " selp.b32 %0, 1, 0, p; }"
            : "=r"(done)
            : "r"(barrier())
            : "memory");
      }
    }

    // No block ends until all have sent their parts.
    DEVICE static void close() {
      __syncwarp();
      asm volatile("barrier.cluster.wait;" ::: "memory");
    }
  };

  DEVICE static void run(const Attention<T>& whole, float* workspace, int given_splits) {
    const int splits = Cluster > 1 ? Cluster : given_splits;
    const Attention<T> p = share_of(whole, splits);
    Flash block{p, *held_dynamic_shared<typename Flash::Shared>()};
    const Inbox inbox{reinterpret_cast<float*>(&block.shared + 1)};
    grid_release();
    if constexpr (Cluster > 1) inbox.open();
    prefetch(p, block.at);
    if constexpr (Cluster > 1) inbox.expect_parts();
    grid_wait();
    warm_bias(p, block);
    block.sweep();

    for (u32 i = threadIdx.x; i < Rows * kPieces; i += Flash::kThreads) {
      const int row = i / kPieces, column = i % kPieces * 4;
      const Piece piece = merged<kWarps>(
          p, [&](int warp) { return Piece::from(block.shared.parts[warp][row], column); });
      if constexpr (Cluster > 1) {
        inbox.send(piece, row, column);
      } else {
        const i64 part = (i64(blockIdx.x) * Rows + row) * splits + blockIdx.y;
        piece.to(workspace + part * kPartFloats, column);
      }
    }
    if constexpr (Cluster > 1) {
      inbox.await();
      finish_own_rows(whole, block.at, inbox.parts);
      inbox.close();
    }
  }

  DEVICE static void finish_own_rows(const Attention<T>& p, const Place& at, const float* inbox) {
    // Four lanes share the parts of a piece. Those past the last piece repeat it.
    constexpr u32 kOwnPieces = kOwnRows * kPieces;
    if (blockIdx.y >= Rows) return;
    _Pragma("unroll 1") for (u32 start = 0; start < kOwnPieces; start += Flash::kThreads / 4) {
      const u32 wanted = start + threadIdx.x / 4, i = least(wanted, kOwnPieces - 1);
      const int first = i / kPieces * Cluster, column = i % kPieces * 4, lane = threadIdx.x % 4;
      const auto part = [&](int k) {
        return Piece::from(inbox + (first + 4 * k + lane) * kPartFloats, column);
      };
      const Piece all = merged_across<4>(p, merged<Cluster / 4>(p, part));
      if (wanted == i && lane == 0 && first + blockIdx.y < Rows)
        finish(p, at, first + blockIdx.y, column, all);
    }
  }

  // The second kernel. A warp has one piece of one row, and its lanes share the splits.
  struct Merge {
    using Shared = char;

    DEVICE static void run(const Attention<T>& p, const float* workspace, int splits) {
      u32 row = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
      const int column = take_digit(row, kPieces) * 4, lane = threadIdx.x % 32;
      const float* parts = workspace + i64(row) * splits * kPartFloats;
      grid_release();
      grid_wait();
      const Piece own = merged<kMostSplits / 32>(p, [&](int k) {
        const int split = 32 * k + lane;
        return split < splits ? Piece::from(parts + split * kPartFloats, column) : Piece{};
      });
      const Piece all = merged_across<32>(p, own);
      if (lane == 0) finish(p, Place(p, Flash::kRows, row / Rows), row % Rows, column, all);
    }
  };
};
