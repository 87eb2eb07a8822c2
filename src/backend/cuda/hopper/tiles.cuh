#pragma once

#include "hopper/ptx.cuh"
#include "matrix/divisor.cuh"

// How work and shared memory are divided. The constants that this and the other files take as
// given are written by source.cpp, and the members of Sizes are filled in by launch.cpp.
namespace hopper {

constexpr int kTileRows = 64 * kBlocks * kGroups;
constexpr int kChunkBytes = kChunk * kElementBytes;
constexpr int kTeamWarps = 4 * kGroups;
constexpr int kConsumerWarps = kTeamWarps * kTeams;
constexpr bool kTransforms = kTransformGroups > 0;
constexpr int kCluster = kShareA || kShareB ? 2 : kSplit;

// A thread's accumulators are kLines rows by kRuns runs of eight columns.
constexpr int kLines = 2 * kBlocks;
constexpr int kRuns = kColumns / 32;
using Accumulator = Epilogue::Accumulator;
using Accumulators = Accumulator[kBlocks][kColumns / 2];

struct Sizes {
  Divisor row_tiles;         // Of one batch.
  Divisor column_units;      // A unit is what one cluster works on: one tile, or a pair.
  Divisor a_depth, b_depth;  // Slots in each ring.
  Divisor inner_batches;
  Divisor patches_across, patches_down;
  Divisor output[3];  // Of an image, width first.
  u32 row_units;
  u32 batches, rows, columns;  // Rows are those of one batch.
  u32 steps;                   // Slots of A in one sum.
  u32 chunks;                  // Boxes to a tap.
  u32 b_stays;                 // B is loaded once, and serves all of a block's tiles.
  u32 a_moves[2], b_moves[2];  // 0 along a batch axis that the operand is broadcast over, else 1.
  u32 input[3], channels;      // Of an image, width first.
};

DEVICE u32 cluster_rank() { return blockIdx.x % kCluster; }
DEVICE u32 first_unit() { return blockIdx.x / kCluster; }
DEVICE u32 unit_stride() { return gridDim.x / kCluster; }
DEVICE u32 unit_count(const Sizes& sizes) { return sizes.row_units * sizes.column_units; }

// The second tile of the last pair may lie past the end. It is then loaded as zeros, and not
// stored.
struct Tile {
  u32 batch = 0;
  u32 index;   // Among the batch's row tiles.
  u32 column;  // The first.

  // Units go along a band of kBand rows, so that those in flight together share operands in L2.
  DEVICE Tile(const Sizes& sizes, u32 unit) {
    const u32 band = unit / kBand / sizes.column_units;
    const u32 within = unit - band * kBand * sizes.column_units;
    const u32 height = kBand == 1 ? 1 : least<u32>(kBand, sizes.row_units - band * kBand);
    index = band * kBand + within % height;
    column = within / height;
    if (kBackwards) index = sizes.row_units - 1 - index;
    if (kShareB) index = 2 * index + cluster_rank();
    if (kShareA) column = 2 * column + cluster_rank();
    column *= kColumns;
    if (kBatched) {
      batch = index / sizes.row_tiles;
      index -= batch * sizes.row_tiles;
    }
  }

  // Where its sums start, which is 0 unless the channels are in groups.
  DEVICE int first_channel() const {
    return column / kGroupColumns * kGroupChannels / kChannelAlignment * kChannelAlignment;
  }

  // The first output pixel of a patch.
  DEVICE uint3 origin(const Sizes& sizes) const {
    constexpr u32 kWide = kLine ? kTileRows : 8 * kBlocksAcross;
    const u32 strip = index / sizes.patches_across;
    const u32 z = kAxes == 3 ? strip / sizes.patches_down : 0;
    return {index % sizes.patches_across * kWide,
            (strip - z * sizes.patches_down) * (kTileRows / kWide * kFold), z};
  }
};

// This block's share of a tile's sum.
struct Steps {
  u32 first = 0, last;

  DEVICE Steps(const Sizes& sizes, const Tile& tile) : last(sizes.steps) {
    if constexpr (kSkipsPadding) skip_padding(sizes, tile);
    if (kSplit > 1) {
      const u32 all = count();
      last = first + (cluster_rank() + 1) * all / kSplit;
      first += cluster_rank() * all / kSplit;
    }
    __builtin_assume(first < last);
  }

  DEVICE u32 count() const { return last - first; }

 private:
  // Along the window's outermost axis, drops the taps at each end that meet no pixel of the image.
  DEVICE void skip_padding(const Sizes& sizes, const Tile& tile) {
    constexpr int kOuter = kAxes - 1;
    u32 top = tile.index * kTileRows;
    u32 bottom = least(top + kTileRows, sizes.rows) - 1;
    LANES(kOuter) top = top / sizes.output[l], bottom = bottom / sizes.output[l];
    if (top / sizes.output[kOuter] != bottom / sizes.output[kOuter]) return;
    const int highest = int(top % sizes.output[kOuter]) * kStrides[kOuter] - kPads[kOuter];
    const int lowest = int(bottom % sizes.output[kOuter]) * kStrides[kOuter] - kPads[kOuter];
    int from = 0;
    int to = kWindow[kOuter];
    while (from + 1 < to && lowest + from * kDilations[kOuter] < 0) ++from;
    while (from + 1 < to && highest + (to - 1) * kDilations[kOuter] >= int(sizes.input[kOuter]))
      --to;
    const u32 boxes = sizes.steps * kBoxes / kWindow[kOuter];
    first = from * boxes / kBoxes;
    last = (to * boxes + kBoxes - 1) / kBoxes;
  }
};

// A position in a ring of slots, each with a barrier that says it is full and one that says it is
// free. A shared slot is written by both blocks of a pair, so it is free once both have read it.
// A transformed slot has a third barrier for the copy, and is full once the prologue is applied.
template <int SlotBytes, bool Shared, bool Transformed>
struct Ring {
  u32 barriers, slots;
  Divisor depth;
  u32 index = 0;
  u32 parity = 0;

  DEVICE Barrier full(u32 at) const { return {barriers + 16 * at}; }
  DEVICE Barrier free(u32 at) const { return {barriers + 16 * at + 8}; }
  DEVICE Barrier landed(u32 at) const { return {full(at).address + (Transformed ? 1024 : 0)}; }
  DEVICE Barrier full() const { return full(index); }
  DEVICE u32 slot() const { return slots + index * SlotBytes; }

  // A warp initialises one barrier at a time, so the consumers' warps divide them up.
  DEVICE void init(u32 warp) const {
    _Pragma("unroll 1") for (u32 at = warp; at < depth; at += kConsumerWarps) {
      landed(at).init(1);
      if (Transformed) full(at).init(4);
      free(at).init(kTeamWarps * (Shared ? 2 : 1));
    }
  }
  DEVICE void advance() {
    if (++index == depth) index = 0, parity ^= 1;
  }
  DEVICE void skip(u32 count) {
    index += count;
    const u32 laps = index / depth;
    index -= laps * depth;
    parity ^= laps & 1;
  }

  // For the producer.
  DEVICE void claim(u32 bytes) const {
    free(index).wait(parity ^ 1);
    landed(index).expect(bytes);
  }
  // A block must outlive its peer's last release.
  DEVICE void drain() {
    _Pragma("unroll 1") for (u32 i = 0; Shared && i < depth; ++i, advance()) {
      free(index).wait(parity ^ 1);
    }
  }

  // For every consumer warp.
  DEVICE void await() const { full().wait(parity); }
  DEVICE void release(u32 at) const {
    const u32 lane = threadIdx.x % 32;
    if constexpr (Shared) {
      if (lane < 2) free(at).arrive_in(lane);
    } else {
      if (lane == 0) free(at).arrive();
    }
  }
};

constexpr int kPanelBytes = kColumns * kPanelRowBytes;
constexpr int kBSlotBytes = kPanelsPerSlot * kPanelBytes;
using RingA = Ring<kASlotBytes, kShareA, kTransforms>;
using RingB = Ring<kBSlotBytes, kShareB, false>;

// Barriers, scratch for the epilogue, A's ring, B's ring, the prologue's factors.
struct Memory {
  unsigned char* base;

  DEVICE u32 address() const { return shared_address(base); }
  DEVICE unsigned char* at(u32 place) const { return base + (place - address()); }
  DEVICE Barrier partial_sums() const { return {address() + 32 * kMaxDepth}; }
  template <class T>
  DEVICE T* scratch() const {
    return reinterpret_cast<T*>(base + kBarrierBytes);
  }
  DEVICE RingA a(const Sizes& sizes) const {
    return {address(), address() + kBarrierBytes + kScratchBytes, sizes.a_depth};
  }
  DEVICE RingB b(const Sizes& sizes) const {
    return {address() + 16 * kMaxDepth, a(sizes).slots + sizes.a_depth * kASlotBytes,
            sizes.b_depth};
  }
  DEVICE u32 after_rings(const Sizes& sizes) const {
    return b(sizes).slots + sizes.b_depth * kBSlotBytes;
  }
};

}  // namespace hopper
