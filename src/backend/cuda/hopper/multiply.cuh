#pragma once

#include "hopper/tiles.cuh"

// The main loop. A slice is 16 terms of the sum: what one wgmma takes.
namespace hopper {

constexpr int kSlicesPerPanel = kPanelRowBytes / 32;
constexpr int kSlicesPerSlot = kSlicesPerPanel * kPanelsPerSlot;
constexpr int kLastSlot = kSlotsPerStep - 1;
constexpr int kSlicesInLastSlot = kSlices - kLastSlot * kSlicesPerSlot;

// Where a block of 64 rows starts in a slot of A. In a patch, it is a square of 8 by 8 pixels.
DEVICE constexpr u32 block_offset(u32 block) {
  if (!kPatch) return block * 8 * kAGroupBytes;
  return block / kBlocksAcross * 8 * kAGroupBytes + block % kBlocksAcross * 8 * kChunk * 2;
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

// Starts the first `slices` products of slot `part` of a step's B.
DEVICE void start_products(Accumulators& sums, u32 a, u32 b, int part, int slices,
                           bool accumulate) {
  begin_products();
  UNROLL for (int i = 0; i < kSlicesPerSlot; ++i) {
    if (i >= slices) break;
    const int slice = part * kSlicesPerSlot + i;
    UNROLL for (int block = 0; block < kBlocks; ++block) {
      const u32 low = a / 16 + block_offset(block) / 16 + kSliceOffsets[slice];
      wgmma(sums[block], descriptor<kChunk * 2, kAGroupBytes>(low), b_descriptor(b, i),
            accumulate || slice > 0);
    }
  }
  commit_products();
}

// One tile's sums, for warpgroup `group` of a team. One batch of products is always left running
// while the next is started, so a slot is released a turn late. `issued` is called as soon as the
// last batch is under way.
template <class Issued>
DEVICE void multiply(const Sizes& sizes, u32 group, RingA& a, RingB& b, Accumulators& sums,
                     Issued issued) {
  const Steps steps(sizes);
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

}  // namespace hopper
