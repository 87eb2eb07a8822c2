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
      if (first_column_of(tile_, run) >= sizes_.columns) break;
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
    const int run = at / kLines;
    if (run % kRunsTogether != 0) return;
    LANES(kRunsTogether) inputs_[at + l * kLines] = {};
    if (place.in_range && has_run(run)) load(epilogue_, place.row, column_of(tile_, run), at);
  }

  template <class E>
  DEVICE void load(const E& epilogue, const Epilogue::Row& row, u32 column, int at) {
    if constexpr (E::kPaired) {
      epilogue.inputs_of_pair(row, column, inputs_[at], inputs_[at + kLines]);
    } else {
      inputs_[at] = epilogue.inputs(row, column);
    }
  }

  template <class E>
  DEVICE void store(const E& epilogue, int line, int run, const Epilogue::Results& results,
                    bool in_range) {
    const Epilogue::Row& row = places_[line].row;
    if constexpr (!E::kPaired) {
      if (in_range) epilogue.store(row, column_of(tile_, run), results);
    } else if (run % 2 == 0) {
      first_of_pair_[line] = results;
    } else if (in_range) {
      epilogue.store_pair(row, column_of(tile_, run - 1), first_of_pair_[line], results);
    }
  }

  DEVICE void finish_line(const Accumulators& sums, const Epilogue::Constants& constants, int line,
                          int run, RunMoments& moments) {
    const int at = run * kLines + line;
    if (at + kInputsAhead < kRuns * kLines) load_inputs(at + kInputsAhead);
    Accumulator values[8];
    take_run(sums, line, run, values);
    const Place& place = places_[line];
    const u32 column = column_of(tile_, run);
    const bool in_range = place.in_range && has_run(run);
    // Unguarded, the lines are one stretch of code, whose instructions the compiler can interleave.
    Epilogue::Results results{};
    if (in_range || !kComputeLoads)
      results = epilogue_.compute(place.row, column, constants, inputs_[at], values);
    store(epilogue_, line, run, results, in_range);
    moments.add(results.reduced, line == 0, in_range);
  }

  const Sizes& sizes_;
  const Epilogue& epilogue_;
  const Tile tile_;
  const u32 warp_;
  Place places_[kLines];
  Epilogue::Constants constants_;  // Each quad keeps those of one run for the whole warp.
  Epilogue::Inputs inputs_[kRuns * kLines];
  Epilogue::Results first_of_pair_[kLines];
};

}  // namespace matrix
