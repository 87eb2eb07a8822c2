#pragma once

#include "matrix/runs.cuh"

namespace matrix {

// Finishes a tile with an epilogue that takes one element at a time. If each lane stored its own
// run so, every store would touch 32 sectors; so the warp turns each piece in shared memory, and
// its lanes take 32 neighbouring columns of one row.
class UnalignedTile {
 public:
  DEVICE UnalignedTile(const Sizes& sizes, const Epilogue& epilogue, const Tile& tile, u32 warp)
      : sizes_(sizes), epilogue_(epilogue), tile_(tile), warp_(warp) {
    LANES(kRuns) constants_[l] = epilogue.constants(column(l) < sizes.columns ? column(l) : 0);
    grid_wait();
  }

  DEVICE void finish(const Accumulators& sums, const Memory& memory, u32 team) {
    Piece& piece = memory.scratch<Piece>()[team * kTeamWarps + warp_];
    UNROLL for (int line = 0; line < kLines; ++line) {
      UNROLL for (int run = 0; run < kRuns; ++run) {
        Accumulator v[8];
        take_run(sums, line, run, v);
        FourSums* to =
            reinterpret_cast<FourSums*>(piece.rows[threadIdx.x % 32 / 4]) + threadIdx.x % 4 * 2;
        __syncwarp();
        to[0] = {v[0], v[1], v[2], v[3]};
        to[1] = {v[4], v[5], v[6], v[7]};
        __syncwarp();
        if (column(run) < sizes_.columns) finish_piece(piece, line, run);
      }
    }
  }

 private:
  struct alignas(16) Piece {
    Accumulator rows[8][36];  // Padded, so that neighbouring quads write to different banks.
  };

  DEVICE u32 column(int run) const { return tile_.column + 32 * run + threadIdx.x % 32; }

  DEVICE void finish_piece(const Piece& piece, int line, int run) const {
    Place places[8];
    Epilogue::Inputs inputs[8] = {};
    LANES(8) {
      places[l] = locate(sizes_, epilogue_, tile_, warp_, line, l);
      if (places[l].in_range) inputs[l] = epilogue_.inputs(places[l].row, column(run));
    }
    Accumulator sums[8][1];
    LANES(8) sums[l][0] = piece.rows[l][threadIdx.x % 32];
    LANES(8) pin(sums[l][0]);  // Or each would be read only in its turn, and waited for.
    LANES(8) {
      if (!places[l].in_range) continue;
      const Epilogue::Row& row = places[l].row;
      epilogue_.store(row, column(run),
                      epilogue_.compute(row, column(run), constants_[run], inputs[l], sums[l]));
    }
  }

  const Sizes& sizes_;
  const Epilogue& epilogue_;
  const Tile tile_;
  const u32 warp_;
  Epilogue::Constants constants_[kRuns];
};

}  // namespace matrix
