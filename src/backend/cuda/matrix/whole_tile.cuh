#pragma once

#include "matrix/runs.cuh"
#include "matrix/statistics.cuh"

namespace matrix {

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
      moments[warp_].share = Moments<float>::share(count);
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

}  // namespace matrix
