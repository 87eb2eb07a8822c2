#pragma once

// Writes the weights out as [column][term], rounded to the activations' type. It follows
// format.cuh. A warp takes one unit.

extern "C" __global__ void __launch_bounds__(256)
    expand_weights(WEIGHT_PARAMETERS, Activation* to) {
  grid_release();
  const u64 warp = u64(blockIdx.x) * 8 + threadIdx.x / 32;
  const u32 tile = warp / kUnits, index = warp % kUnits, lane = threadIdx.x % 32;
  if (tile >= kTiles) return grid_wait();
  const Weights weights = Weights{WEIGHT_ARGUMENTS}.of_lane(tile);
  const Unit unit = weights.read(index);
  const Pack<float, 4> lane_factors = load<4>(weights.factors);
  grid_wait();

  UNROLL for (int own = 0; own < 4; ++own) {
    const float scale = unit.scales[own] * lane_factors[own];
    const float zero_point = kZeroPoints ? unit.zero_points[own] : 0;
    float values[kLaneTerms];
    UNROLL for (int slice = 0; slice < kSlices; ++slice) {
      u32 halves[4];
      unit.decode<f16>(slice, own / 2, halves);
      const Pack<f16, 4> four{{halves[own % 2], halves[2 + own % 2]}};
      LANES(4) values[4 * slice + l] = (four[l] - zero_point) * scale;
    }
    const u32 column = tile * kTileColumns + lane / 4 * 4 + own;
    const u64 at = u64(column) * kTerms + index * kUnitTerms + lane % 4 * kLaneTerms;
    if (column < kColumns) store<kLaneTerms>(to + at, pack<Activation>(values));
  }
}
