#pragma once

#include "hopper/tiles.cuh"

// The main loop. A slice is what one wgmma takes of the sum: 16 halves, or 32 codes.
namespace hopper {

constexpr int kSlicesPerPanel = kPanelRowBytes / 32;
constexpr int kSlicesPerSlot = kSlicesPerPanel * kPanelsPerSlot;
constexpr int kLastSlot = kSlotsPerStep - 1;
constexpr int kSlicesInLastSlot = kSlices - kLastSlot * kSlicesPerSlot;

// Where a block of 64 rows starts in a slot of A. In a patch, it is a square of 8 by 8 pixels.
DEVICE constexpr u32 block_offset(u32 block) {
  if (!kPatch || kLine) return block * 8 * kAGroupBytes;
  return block / kBlocksAcross * 8 * kAGroupBytes + block % kBlocksAcross * 8 * kChunkBytes;
}

DEVICE u64 b_descriptor(u32 slot, int slice) {
  const u32 panel = slot / 16 + slice / kSlicesPerPanel * kPanelBytes / 16;
  const int within = slice % kSlicesPerPanel;
  if constexpr (kTransposedB) {
    // A slice is 16 rows of each strip, and the leading offset goes from strip to strip.
    return descriptor<128, 1024>(panel + within * 128 + (kChunk * 8 << 16));
  } else {
    return descriptor<kPanelRowBytes, 8 * kPanelRowBytes>(panel + within * 2 + (1 << 16));
  }
}

DEVICE u64 a_descriptor(u32 slot, int block, int slice) {
  return descriptor<kChunkBytes, kAGroupBytes>(slot / 16 + block_offset(block) / 16 +
                                               kSliceOffsets[slice]);
}

// Starts the first `slices` products of slot `part` of a step's B.
DEVICE void start_products(Accumulators& sums, u32 a, u32 b, int part, int slices,
                           bool accumulate) {
  begin_products();
  UNROLL for (int i = 0; i < kSlicesPerSlot; ++i) {
    if (i >= slices) break;
    const int slice = part * kSlicesPerSlot + i;
    UNROLL for (int block = 0; block < kBlocks; ++block) {
      wgmma(sums[block], a_descriptor(a, block, slice), b_descriptor(b, i),
            accumulate || slice > 0);
    }
  }
  commit_products();
}

// One tile's sums, for warpgroup `group` of a team. One batch of products is always left running
// while the next is started, so a slot is released a turn late. `issued` is called as soon as the
// last batch is under way.
template <class Issued>
DEVICE void multiply(const Sizes& sizes, const Steps& steps, u32 group, RingA& a, RingB& b,
                     Accumulators& sums, Issued issued) {
  if (sizes.b_stays) b.index = b.parity = 0;
  u32 used_a = 0;
  u32 used_b = 0;
  _Pragma("unroll 1") for (u32 step = steps.first; step < steps.last; ++step) {
    const auto take_slot = [&](int part, bool last) __attribute__((always_inline)) {
      b.await();
      if (part == 0) a.await();
      start_products(sums, in_own_block(a.slot()) + block_offset(group * kBlocks),
                     in_own_block(b.slot()), part, last ? kSlicesInLastSlot : kSlicesPerSlot,
                     step > steps.first);
      if (last && step + 1 == steps.last) issued();
      await_products<1>();
      if (part > 0 || step > steps.first) {
        if (part == 0) a.release(used_a);
        if (!sizes.b_stays) b.release(used_b);
      }
      used_b = b.index;
      b.advance();
    };
    _Pragma("unroll kRolled ? 1 : kSlotsPerStep") for (int part = 0; part < kLastSlot; ++part) {
      take_slot(part, false);
    }
    take_slot(kLastSlot, true);
    used_a = a.index;
    a.advance();
  }
  await_products<0>();
  UNROLL for (int block = 0; block < kBlocks; ++block) LANES(kColumns / 2) pin(sums[block][l]);
  a.release(used_a);
  if (!sizes.b_stays) b.release(used_b);
}

// The same for fp8, whose sums the tensor cores keep to about 14 bits. So each slot of B is summed
// apart, one block of rows at a time, and then added in fp32. Meanwhile the tensor cores work for
// another warpgroup.
template <class Issued>
DEVICE void multiply_in_parts(const Sizes& sizes, const Steps& steps, u32 group, RingA& a, RingB& b,
                              Accumulators& sums, Issued issued) {
  if (sizes.b_stays) b.index = b.parity = 0;
  UNROLL for (int block = 0; block < kBlocks; ++block) LANES(kColumns / 2) sums[block][l] = 0;
  Accumulator partial[kColumns / 2];
  _Pragma("unroll 1") for (u32 step = steps.first; step < steps.last; ++step, a.advance()) {
    const auto take_slot = [&](int part, bool last) __attribute__((always_inline)) {
      b.await();
      if (part == 0) a.await();
      const u32 rows = in_own_block(a.slot()) + block_offset(group * kBlocks);
      UNROLL for (int block = 0; block < kBlocks; ++block) {
        begin_products();
        LANES(last ? kSlicesInLastSlot : kSlicesPerSlot) {
          wgmma(partial, a_descriptor(rows, block, part * kSlicesPerSlot + l),
                b_descriptor(in_own_block(b.slot()), l), l > 0);
        }
        commit_products();
        const bool ends_slot = block == kBlocks - 1;
        if (ends_slot && last && step + 1 == steps.last) issued();
        await_products<0>();
        if (ends_slot && last) a.release(a.index);
        if (ends_slot && !sizes.b_stays) b.release(b.index);
        LANES(kColumns / 2) pin(partial[l]), sums[block][l] += partial[l];
      }
      b.advance();
    };
    _Pragma("unroll kRolled ? 1 : kSlotsPerStep") for (int part = 0; part < kLastSlot; ++part) {
      take_slot(part, false);
    }
    take_slot(kLastSlot, true);
  }
}

}  // namespace hopper
