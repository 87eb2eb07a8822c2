#pragma once

#include "hopper/statistics.cuh"

// From accumulators to the epilogue, with no trip through shared memory: a thread ends up with
// runs of eight neighbouring columns, and a quad with 32.
namespace hopper {

struct Place {
  Epilogue::Row row;
  bool in_range;
};

// The row that this lane has in line `line` of the team's warp `warp`. In a folded patch the lanes
// of a quad have four output rows, in the place of four runs of columns.
DEVICE Place locate(const Sizes& sizes, const Epilogue& epilogue, const Tile& tile, u32 warp,
                    u32 line) {
  const u32 lane = threadIdx.x % 32;
  const u32 block = warp / 4 * kBlocks + line / 2;
  const u32 eight = warp % 4 * 2 + line % 2;
  const bool real = !kShareB || !kBatched || tile.batch < sizes.batches;
  if constexpr (kPatch) {
    const uint2 origin = tile.origin(sizes);
    const u32 x = origin.x + block % kBlocksAcross * 8 + lane / 4;
    const u32 y = origin.y + (block / kBlocksAcross * 8 + eight) * kFold + lane % kFold;
    return {epilogue.row(tile.batch * sizes.rows + y * sizes.output[0] + x),
            real && x < sizes.output[0] && y < sizes.output[1]};
  } else {
    const u32 row = tile.index * kTileRows + block * 64 + eight * 8 + lane / 4;
    return {epilogue.row(tile.batch * sizes.rows + row), real && row < sizes.rows};
  }
}

DEVICE u32 column_of(const Tile& tile, u32 run) {
  return kFold > 1 ? 0 : tile.column + 32 * run + threadIdx.x % 4 * 8;
}

// wgmma gives a lane two columns out of every eight. Packed weights have their columns in the order
// that makes those one run; with any other B, the quad transposes them.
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

// Finishes a tile whose sums this block makes alone. It is made before the main loop, and starts as
// many of the epilogue's loads as there are registers for.
class WholeTile {
 public:
  DEVICE WholeTile(const Sizes& sizes, const Epilogue& epilogue, const Tile& tile, u32 warp)
      : sizes_(sizes), epilogue_(epilogue), tile_(tile), warp_(warp) {
    LANES(kLines) places_[l] = locate(sizes, epilogue, tile, warp, l);
    // Out of range, the first column is read in its place: that costs less than a branch.
    const u32 run = threadIdx.x % 32 / 4 % kRuns;
    constants_ = epilogue.constants(has_run(run) ? column_of(tile, run) : 0);
    grid_wait();
    LANES(kInputsAhead) load_inputs(l);
  }

  DEVICE void finish(const Accumulators& sums, const Memory& memory, u32 team) {
    WarpMoments* moments = memory.scratch<WarpMoments>() + team * kTeamWarps;
    float count = 0.0f;
    if constexpr (Epilogue::kReductions > 0) {
      LANES(kLines) count += __popc(__ballot_sync(~0u, places_[l].in_range)) / 4;
      sync_team(team);  // The last tile's moments have been read.
      moments[warp_].count = count;
    }
    UNROLL for (int run = 0; run < kRuns; ++run) {
      // The branch also keeps the compiler from holding stores back, in registers that it lacks.
      if (tile_.column + 32 * run >= sizes_.columns) break;
      const Epilogue::Constants constants =
          kRuns == 1 ? constants_ : from_lane(constants_, 4 * run + threadIdx.x % 4);
      RunMoments run_moments;
      LANES(kLines) finish_line(sums, constants, l, run, run_moments);
      if constexpr (Epilogue::kReductions > 0) run_moments.leave(moments[warp_], run, count);
    }
    if constexpr (Epilogue::kReductions > 0) {
      sync_team(team);
      write_moments(sizes_, epilogue_, tile_, moments);
    }
  }

 private:
  static DEVICE void sync_team(u32 team) { sync_named<32 * kTeamWarps>(1 + kTeams + team); }

  DEVICE bool has_run(int run) const {
    return !kRaggedColumns || column_of(tile_, run) < sizes_.columns;
  }

  DEVICE void load_inputs(int at) {
    const Place& place = places_[at % kLines];
    inputs_[at] = {};
    if (place.in_range && has_run(at / kLines))
      inputs_[at] = epilogue_.inputs(place.row, column_of(tile_, at / kLines));
  }

  DEVICE void finish_line(const Accumulators& sums, const Epilogue::Constants& constants, int line,
                          int run, RunMoments& moments) {
    const int at = run * kLines + line;
    if (at + kInputsAhead < kRuns * kLines) load_inputs(at + kInputsAhead);
    float values[8];
    take_run(sums, line, run, values);
    const Place& place = places_[line];
    const u32 column = column_of(tile_, run);
    const bool in_range = place.in_range && has_run(run);
    // Unguarded, the lines are one stretch of code, whose instructions the compiler can interleave.
    Epilogue::Results results{};
    if (in_range || !kComputeLoads)
      results = epilogue_.compute(place.row, column, constants, inputs_[at], values);
    if (in_range) epilogue_.store(place.row, column, results);
    moments.add(results.reduced, line == 0, in_range);
  }

  const Sizes& sizes_;
  const Epilogue& epilogue_;
  const Tile tile_;
  const u32 warp_;
  Place places_[kLines];
  Epilogue::Constants constants_;  // Each quad keeps those of one run for the whole warp.
  Epilogue::Inputs inputs_[kRuns * kLines];
};

// Finishes a tile whose sums are split over the cluster. A piece is one run of one line of one
// warp. The blocks own the pieces in turn; each sends its part of a piece to the owner, who adds
// the parts in order of rank.
class SplitTile {
 public:
  static constexpr u32 kPieces = kTeamWarps * kLines * kRuns;
  static constexpr u32 kPartBytes = 32 * 8 * sizeof(float);

  // The barrier waits for the bytes of other blocks, and for each warp of this one.
  static DEVICE void init(Barrier barrier) {
    const u32 owned = (kPieces - cluster_rank() + kSplit - 1) / kSplit;
    barrier.init(1 + kTeamWarps);
    barrier.expect(owned * (kSplit - 1) * kPartBytes);
  }

  DEVICE SplitTile(const Sizes& sizes, const Epilogue& epilogue, const Tile& tile, u32 warp)
      : epilogue_(epilogue), warp_(warp) {
    LANES(kTurns) {
      const u32 piece = (warp + l * kTeamWarps) * kSplit + cluster_rank();
      places_[l] = locate(sizes, epilogue, tile, piece / (kLines * kRuns), piece / kRuns % kLines);
      columns_[l] = column_of(tile, piece % kRuns);
      places_[l].in_range &= piece < kPieces && columns_[l] < sizes.columns;
      if (places_[l].in_range) constants_[l] = epilogue.constants(columns_[l]);
    }
    grid_wait();
    LANES(kTurns)
    if (places_[l].in_range) inputs_[l] = epilogue.inputs(places_[l].row, columns_[l]);
  }

  DEVICE void finish(const Accumulators& sums, const Memory& memory, u32) {
    float4* parts = memory.scratch<float4>() + threadIdx.x % 32;
    UNROLL for (int i = 0; i < kLines * kRuns; ++i) {
      float v[8];
      take_run(sums, i / kRuns, i % kRuns, v);
      const u32 piece = warp_ * kLines * kRuns + i;
      const u32 owner = piece % kSplit;
      float4* part = parts + (piece - owner + cluster_rank()) * 64;
      deliver(owner, part, memory.partial_sums(), {v[0], v[1], v[2], v[3]});
      deliver(owner, part + 32, memory.partial_sums(), {v[4], v[5], v[6], v[7]});
    }
    __syncwarp();
    if (threadIdx.x % 32 == 0) memory.partial_sums().arrive();
    memory.partial_sums().wait(0);
    UNROLL for (int turn = 0; turn < kTurns; ++turn) {
      if (!places_[turn].in_range) continue;
      float total[8] = {};
      LANES(2 * kSplit) {
        const float4 part = parts[((warp_ + turn * kTeamWarps) * 2 * kSplit + l) * 32];
        float* half = total + l % 2 * 4;
        half[0] += part.x, half[1] += part.y, half[2] += part.z, half[3] += part.w;
      }
      const Epilogue::Row& row = places_[turn].row;
      const u32 column = columns_[turn];
      epilogue_.store(row, column,
                      epilogue_.compute(row, column, constants_[turn], inputs_[turn], total));
    }
  }

 private:
  static constexpr int kTurns = (kLines * kRuns + kSplit - 1) / kSplit;

  // The network between blocks is slow, and would carry even what a block sends to itself.
  static DEVICE void deliver(u32 owner, float4* to, Barrier barrier, float4 values) {
    if (owner == cluster_rank()) {
      *to = values;
    } else {
      send(in_block(shared_address(to), owner), in_block(barrier.address, owner), values);
    }
  }

  const Epilogue& epilogue_;
  const u32 warp_;
  Place places_[kTurns];
  u32 columns_[kTurns];
  Epilogue::Constants constants_[kTurns];
  Epilogue::Inputs inputs_[kTurns];
};

}  // namespace hopper
