#pragma once

#include "mma/load.cuh"
#include "mma/merge.cuh"
#include "mma/multiply.cuh"

// The kernel. Copies run kAhead steps ahead of the products, and loads from shared memory one slice
// ahead.
namespace mma {

template <class ALoader, class BLoader, class Slice>
class MainLoop {
 public:
  // Starts the first copies.
  DEVICE MainLoop(const Sizes& sizes, const Tile& tile, const Operands& operands,
                  const Memory& memory)
      : memory_(memory), steps_(sizes), a_(sizes, tile, operands.a), b_(sizes, tile, operands.b) {
    if constexpr (kEarlyWeights) LANES(kAhead) start_b(l, l, 0, 1);
    if constexpr (kPackedB && kRefills) b_.reader.prefetch(sizes, tile, steps_);
    grid_wait();
    LANES(kAhead) {
      start_a(l, l, 0, 1);
      if (!kEarlyWeights) start_b(l, l, 0, 1);
      land(l);
      close_copy_group();
    }
  }

  DEVICE void run(Accumulators& sums) {
    // The last part goes out before the slice that waits.
    constexpr int kParts = kAsync && kAhead > 1 ? kSlices - 1 : 1;
    Slice slices[2];
    u32 slot = 0;
    u32 free_slot = kSlots - 1;
    Stage stage(memory_, 0, steps_.first);
    await_step();
    slices[0].load(stage, 0);
    _Pragma("unroll 1") for (u32 turn = 0; turn < steps_.turns(); ++turn) {
      UNROLL for (int slice = 0; slice < kSlices; ++slice) {
        if (slice == kSlices - 1) {
          // This step's last slice is in registers, so past the barrier its slot is free.
          if (kRefills) land(free_slot);
          close_copy_group();
          await_step();
          free_slot = slot;
          slot = slot + 1 == kSlots ? 0 : slot + 1;
          stage = Stage(memory_, slot, steps_.at(turn + 1));
        }
        slices[(slice + 1) % 2].load(stage, (slice + 1) % kSlices);
        if (kRefills && slice < kParts) {
          start_a(turn + kAhead, free_slot, slice, kParts);
          start_b(turn + kAhead, free_slot, slice, kParts);
        }
        slices[slice % 2].add_to(sums);
      }
    }
    await_copy_groups<0>();
  }

 private:
  static constexpr int kSlices = kStepPieces / Slice::kPieces;
  // Otherwise the ring holds the whole sum.
  static constexpr bool kRefills = kAhead < kSlots;

  DEVICE void start_a(u32 turn, u32 slot, int part, int parts) {
    const u32 step = steps_.at(turn);
    a_.start(kPatch ? memory_.patch(step / kChunkSteps) : memory_.a(slot), step, step < steps_.last,
             part, parts);
  }

  DEVICE void start_b(u32 turn, u32 slot, int part, int parts) {
    b_.start(memory_.b(slot), steps_.at(turn), steps_.at(turn) < steps_.last, part, parts);
  }

  DEVICE void land(u32 slot) {
    a_.land(memory_.a(slot));
    b_.land(memory_.b(slot));
  }

  static DEVICE void await_step() {
    await_copy_groups<kAhead - 1>();
    __syncthreads();
  }

  const Memory& memory_;
  const Steps steps_;
  ALoader a_;
  BLoader b_;
};

// Where launches cannot overlap, memory would idle from the end of this kernel's loads until the
// next has started. So the last blocks to run ask L2 for the weights of the next product.
DEVICE void prefetch_next_weights(const Sizes& sizes, const Operands& operands) {
  constexpr u32 kLineBytes = 128;
  constexpr u32 kThreads = kGroups * kGroupThreads;
  const u32 blocks = sizes.splits * sizes.tiles;
  const u32 sharers = least<u32>(blocks, kMultiprocessors);
  const u32 turn = blocks - 1 - blockIdx.x;
  if (turn >= sharers) return;
  const u32 bytes = least<u64>(operands.next_weights_end - operands.next_weights, kMostPrefetched);
  _Pragma("unroll 1") for (u32 at = (turn * kThreads + threadIdx.x) * kLineBytes; at < bytes;
                           at += sharers * kThreads * kLineBytes) {
    prefetch_to_l2(operands.next_weights + at);
  }
}

template <class Loop, class Finisher>
DEVICE void run(const Sizes& sizes, const Operands& operands, const Epilogue& epilogue) {
  const Memory memory{dynamic_shared<u8>()};
  const Tile tile(sizes);
  grid_release();
  Loop loop(sizes, tile, operands, memory);
  if constexpr (!kEarlyWeights) prefetch_next_weights(sizes, operands);
  Accumulators sums = {};
  const auto has_whole_sums = [&]() __attribute__((always_inline)) {
    loop.run(sums);
    if (kUsesScratch) __syncthreads();
    if (kGroups > 1 && !merge_groups(memory, sums)) return false;
    return !kSplit || merge_blocks(sizes, operands, sums);
  };
  // A finisher starts its loads when it is made, and needs registers for them from then on.
  if constexpr (kEarlyInputs) {
    Finisher finisher(sizes, epilogue, tile.of_team(sizes), warp_in_team());
    if (has_whole_sums()) finisher.finish(sums, memory, own_team());
  } else if (has_whole_sums()) {
    Finisher(sizes, epilogue, tile.of_team(sizes), warp_in_team()).finish(sums, memory, own_team());
  }
}

}  // namespace mma
