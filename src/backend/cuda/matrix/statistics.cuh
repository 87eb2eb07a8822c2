#pragma once

#include "matrix/runs.cuh"

// A tile's share of the epilogue's reductions over rows, summed in a fixed order.
namespace matrix {

constexpr int kKept = Epilogue::kReductions > 0 ? Epilogue::kReductions : 1;

// Sums each of eight columns over the eight lanes that hold it; lane l gets column l / 4. Each
// exchange halves the columns that a lane carries, so there are 7 shuffles and not 24.
DEVICE float sum_over_lanes(float (&values)[8]) {
  UNROLL for (int half = 4; half > 0; half /= 2) {
    const bool upper = threadIdx.x & 4 * half;
    LANES(half) {
      const float kept = upper ? values[l + half] : values[l];
      const float sent = upper ? values[l] : values[l + half];
      values[l] = kept + __shfl_xor_sync(~0u, sent, 4 * half);
    }
  }
  return values[0];
}

// What each warp of a team leaves for the team to merge.
struct WarpMoments {
  float2 columns[kKept][kColumns];  // Sum and m2.
  float count;
  float share;  // Its reciprocal, or 1.
};

// One run of columns over a warp's rows. Squares are taken about the warp's first row, which is in
// range if any is.
struct RunMoments {
  float shift[kKept][8] = {};
  float sum[kKept][8] = {};
  float squares[kKept][8] = {};

  DEVICE void add(const float (&values)[kKept][8], bool first, bool counts) {
    UNROLL for (int r = 0; r < Epilogue::kReductions; ++r) LANES(8) {
      if (first && Epilogue::needs_spread(r))
        shift[r][l] = __shfl_sync(~0u, values[r][l], threadIdx.x % 4);
      const float value = counts ? values[r][l] - shift[r][l] : 0.0f;
      sum[r][l] += value;
      squares[r][l] += value * value;
    }
  }

  DEVICE void leave(WarpMoments& to, int run, float count) {
    const int own = threadIdx.x % 32 / 4;
    UNROLL for (int r = 0; r < Epilogue::kReductions; ++r) {
      float2 moments{sum_over_lanes(sum[r]), 0.0f};
      if (Epilogue::needs_spread(r)) {
        float about = shift[r][0];
        LANES(8) if (l == own) about = shift[r][l];
        const float spread = sum_over_lanes(squares[r]);
        moments.y = spread - moments.x * (moments.x * Moments<float>::share(count));
        moments.y = max_or_nan(moments.y, 0.0f);
        moments.x += about * count;
      }
      to.columns[r][32 * run + threadIdx.x % 4 * 8 + own] = moments;
    }
  }
};

// Each of the team's threads merges the warps' moments of some columns. An image of one tile needs
// no launch to merge its parts.
template <class E>
DEVICE void write_moments(const Sizes& sizes, const E& epilogue, const Tile& tile,
                          const WarpMoments* warps) {
  if (tile.batch >= sizes.batches) return;
  const u32 columns = least<u32>(kColumns, sizes.columns - tile.column);
  for (u32 column = threadIdx.x % (32 * kTeamWarps); column < columns; column += 32 * kTeamWarps) {
    Moments<float> totals[kKept];
    UNROLL for (int r = 0; r < E::kReductions; ++r) {
      float count = 0.0f;
      float sum = 0.0f;
      LANES(kTeamWarps) count += warps[l].count, sum += warps[l].columns[r][column].x;
      const float mean = sum * Moments<float>::share(count);
      float m2 = 0.0f;
      LANES(kTeamWarps) {
        const float2 part = warps[l].columns[r][column];
        const float off = part.x - mean * warps[l].count;
        m2 += part.y + off * (off * warps[l].share);
      }
      totals[r] = {count, sum, m2};
    }
    if (sizes.row_tiles == 1) {
      epilogue.write_totals(tile.batch, tile.column + column, totals);
    } else {
      LANES(E::kReductions)
      epilogue.write_partial(l, tile.batch, tile.index, tile.column + column, totals[l]);
    }
  }
}

}  // namespace matrix
