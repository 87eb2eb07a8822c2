#pragma once

// Copies the activations into the order in which staged.cuh multiplies them, with zeros after their
// last row and term. It follows format.cuh. A thread takes one unit of one row.
//
// The copy is [tile of rows][chunk][row of the tile][16 bytes], which wgmma reads as it lies. A
// lane of the weights has a quarter of a unit's terms, but wgmma gives it word t of each chunk. So
// chunk c takes word c of each quarter.

extern "C" __global__ void __launch_bounds__(256)
    stage_rows(const Activation* a, i64 row_stride, u32 rows, u32 tile_rows, u32 padded_units,
               uint4* to) {
  grid_release();
  u64 tile = u64(blockIdx.x) * 256 + threadIdx.x;
  const u32 in_tile = take_digit(tile, tile_rows), unit = take_digit(tile, padded_units);
  const u64 row = tile * tile_rows + in_tile;
  grid_wait();
  if (row - in_tile >= rows) return;

  Pack<Activation, kLaneTerms> quarters[4] = {};
  const Activation* from = a + row * row_stride + unit * kUnitTerms;
  if (row < rows && unit < kUnits)
    LANES(4) quarters[l] = load<kLaneTerms, kAligned>(from + l * kLaneTerms);
  to += (tile * padded_units + unit) * 2 * kSlices * tile_rows + in_tile;
  LANES(2 * kSlices) {
    to[l * tile_rows] = uint4{quarters[0].words[l], quarters[1].words[l], quarters[2].words[l],
                              quarters[3].words[l]};
  }
}
