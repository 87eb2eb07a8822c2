#pragma once

// The finishers in this folder take a tile from the accumulators to the epilogue, for any main
// loop. A team is kTeamWarps neighbouring warps that have the same kColumns columns, and a thread
// has kLines rows by kRuns runs of eight of those. Before a finisher is included, the main loop
// brings its own namespace into this one, with those constants and
//   kTeams, kFold, kPackedB, kRaggedColumns, kInputsAhead, kComputeLoads,
//   Accumulators, Sizes, Tile, Place, Memory, locate(), sync_named() and pin().
namespace matrix {

DEVICE u32 column_of(const Tile& tile, u32 run) {
  return kFold > 1 ? 0 : tile.column + 32 * run + threadIdx.x % 4 * 8;
}

// Tensor cores give a lane two columns out of every eight. Packed weights have their columns in the
// order that makes those one run; with any other B, the quad transposes them.
DEVICE void take_run(const Accumulators& sums, int line, int run, float (&values)[8]) {
  LANES(8) values[l] = sums[line / 2][16 * run + l / 2 * 4 + line % 2 * 2 + l % 2];
  UNROLL for (int distance = 1; !kPackedB && distance <= 2; ++distance) {
    const bool upper = threadIdx.x & distance;
    LANES(8) {
      if (l & 2 * distance) continue;
      float& low = values[l];
      float& high = values[l + 2 * distance];
      const float got = __shfl_xor_sync(~0u, upper ? low : high, distance);
      low = upper ? got : low;
      high = upper ? high : got;
    }
  }
}

}  // namespace matrix
