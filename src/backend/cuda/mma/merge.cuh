#pragma once

#include "mma/tiles.cuh"

// Adds up the parts of a divided sum, in a fixed order. Each function tells whether this warp is
// left with the whole.
namespace mma {

struct alignas(16) FourSums {
  Sum values[4];
};
constexpr int kFours = sizeof(Accumulators) / sizeof(FourSums);

template <int Stride>
DEVICE void put_sums(FourSums* to, const Accumulators& sums) {
  LANES(kFours) {
    const Sum* four = sums[l / (kColumns / 8)] + l % (kColumns / 8) * 4;
    to[l * Stride] = {four[0], four[1], four[2], four[3]};
  }
}

template <int Stride>
DEVICE void add_sums(const FourSums* from, Accumulators& sums) {
  UNROLL for (int i = 0; i < kFours; ++i) {
    const FourSums part = from[i * Stride];
    LANES(4) {
      Sum& sum = sums[i / (kColumns / 8)][i % (kColumns / 8) * 4 + l];
      sum = kFloat<Sum> ? sum + part.values[l] : Sum(u32(sum) + u32(part.values[l]));
    }
  }
}

// Through shared memory, to the first group.
DEVICE bool merge_groups(const Memory& memory, Accumulators& sums) {
  constexpr int kPart = kFours * kGroupThreads;
  FourSums* parts = reinterpret_cast<FourSums*>(memory.base) + thread_in_group();
  if (own_group() > 0) put_sums<kGroupThreads>(parts + (own_group() - 1) * kPart, sums);
  __syncthreads();
  if (own_group() > 0) return false;
  LANES(kGroups - 1) add_sums<kGroupThreads>(parts + l * kPart, sums);
  return true;
}

// Through the workspace, to whichever block's warp is last. No warp waits for another, and the last
// reads even its own part back, so that the order does not depend on which it is.
DEVICE bool merge_blocks(const Sizes& sizes, const Operands& operands, Accumulators& sums) {
  constexpr int kPart = kFours * 32;
  const u32 warp = own_tile(sizes) * (kGroupThreads / 32) + threadIdx.x / 32;
  FourSums* parts = static_cast<FourSums*>(operands.partial_sums) +
                    u64(warp) * sizes.splits * kPart + threadIdx.x % 32;
  put_sums<32>(parts + own_rank(sizes) * kPart, sums);
  if (!arrives_last(operands.counters + warp, sizes.splits)) return false;
  UNROLL for (int block = 0; block < kBlocks; ++block) LANES(kColumns / 2) sums[block][l] = 0;
  _Pragma("unroll kFours < 32 ? 32 / kFours : 1") for (u32 rank = 0; rank < sizes.splits; ++rank) {
    add_sums<32>(parts + rank * kPart, sums);
  }
  return true;
}

}  // namespace mma
