#pragma once

// The finishers in this folder take a tile from the accumulators to the epilogue, for any main
// loop. A team is kTeamWarps neighbouring warps that have the same kColumns columns, and a thread
// has kLines rows by kRuns runs of eight of those. Before a finisher is included, the main loop
// brings its own namespace into this one, with those constants and
//   kTeams, kFold, kPackedB, kRaggedColumns, kInputsAhead, kComputeLoads,
//   Accumulators, Sizes, Tile, Place, Memory, locate(), sync_named() and pin().
namespace matrix {

using Accumulator = Epilogue::Accumulator;

struct alignas(16) FourSums {
  Accumulator x, y, z, w;
};

// Runs of bytes are paired, so that a lane moves 16 at once.
constexpr int kRunsTogether = Epilogue::kPaired ? 2 : 1;

// The first column that any lane has in the run, or in its pair.
DEVICE u32 first_column_of(const Tile& tile, u32 run) {
  return tile.column + 32 * (run - run % kRunsTogether);
}

DEVICE u32 column_of(const Tile& tile, u32 run) {
  if (kFold > 1) return 0;
  return first_column_of(tile, run) + (threadIdx.x % 4 * kRunsTogether + run % kRunsTogether) * 8;
}

// Tensor cores give a lane two columns out of every eight. Packed weights have their columns in the
// order that makes those one run; with any other B, the quad transposes them.
DEVICE void take_run(const Accumulators& sums, int line, int run, Accumulator (&values)[8]) {
  LANES(8) values[l] = sums[line / 2][16 * run + l / 2 * 4 + line % 2 * 2 + l % 2];
  UNROLL for (int distance = 1; !kPackedB && distance <= 2; ++distance) {
    const bool upper = threadIdx.x & distance;
    LANES(8) {
      if (l & 2 * distance) continue;
      Accumulator& low = values[l];
      Accumulator& high = values[l + 2 * distance];
      const Accumulator got = __shfl_xor_sync(~0u, upper ? low : high, distance);
      low = upper ? got : low;
      high = upper ? high : got;
    }
  }
}

}  // namespace matrix
