#pragma once

#include "hopper/place.cuh"
#include "matrix/runs.cuh"

namespace hopper {

using matrix::FourSums;

DEVICE u32 bits_of(float sum) { return __float_as_uint(sum); }
DEVICE u32 bits_of(i32 sum) { return sum; }

// Finishes a tile whose sums are split over the cluster. A piece is one run of one line of one
// warp. The blocks own the pieces in turn; each sends its part of a piece to the owner, who adds
// the parts in order of rank.
class SplitTile {
 public:
  static constexpr u32 kPieces = kTeamWarps * kLines * kRuns;
  static constexpr u32 kPartBytes = 32 * 8 * sizeof(Accumulator);

  // The barrier waits for the parts that other blocks send.
  static DEVICE void init(Barrier barrier) {
    const u32 owned = (kPieces - cluster_rank() + kSplit - 1) / kSplit;
    barrier.init(1);
    barrier.expect(owned * (kSplit - 1) * kPartBytes);
  }

  DEVICE SplitTile(const Sizes& sizes, const Epilogue& epilogue, const Tile& tile, u32 warp)
      : epilogue_(epilogue), warp_(warp) {
    LANES(kTurns) {
      const u32 piece = (warp + l * kTeamWarps) * kSplit + cluster_rank();
      places_[l] = locate(sizes, epilogue, tile, piece / (kLines * kRuns), piece / kRuns % kLines);
      columns_[l] = matrix::column_of(tile, piece % kRuns);
      places_[l].in_range &= piece < kPieces && columns_[l] < sizes.columns;
      if (places_[l].in_range) constants_[l] = epilogue.constants(columns_[l]);
    }
    grid_wait();
    LANES(kTurns)
    if (places_[l].in_range) inputs_[l] = epilogue.inputs(places_[l].row, columns_[l]);
  }

  DEVICE void finish(const Accumulators& sums, const Memory& memory, u32) {
    FourSums* parts = memory.scratch<FourSums>() + threadIdx.x % 32;
    UNROLL for (int i = 0; i < kLines * kRuns; ++i) {
      Accumulator v[8];
      matrix::take_run(sums, i / kRuns, i % kRuns, v);
      const u32 piece = warp_ * kLines * kRuns + i;
      const u32 owner = piece % kSplit;
      FourSums* part = parts + (piece - owner + cluster_rank()) * 64;
      deliver(owner, part, memory.partial_sums(), {v[0], v[1], v[2], v[3]});
      deliver(owner, part + 32, memory.partial_sums(), {v[4], v[5], v[6], v[7]});
    }
    sync_named<32 * kTeamWarps>(1);
    memory.partial_sums().wait(0);
    UNROLL for (int turn = 0; turn < kTurns; ++turn) {
      if (!places_[turn].in_range) continue;
      Accumulator total[8] = {};
      LANES(2 * kSplit) {
        const FourSums part = parts[((warp_ + turn * kTeamWarps) * 2 * kSplit + l) * 32];
        Accumulator* half = total + l % 2 * 4;
        half[0] = op_add(half[0], part.x), half[1] = op_add(half[1], part.y);
        half[2] = op_add(half[2], part.z), half[3] = op_add(half[3], part.w);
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
  static DEVICE void deliver(u32 owner, FourSums* to, Barrier barrier, FourSums values) {
    if (owner == cluster_rank()) {
      *to = values;
    } else {
      send(in_block(shared_address(to), owner), in_block(barrier.address, owner),
           {bits_of(values.x), bits_of(values.y), bits_of(values.z), bits_of(values.w)});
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
