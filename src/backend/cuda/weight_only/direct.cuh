#pragma once

#include "matrix/warp_matrix.cuh"

// Multiplies packed weights by up to 32 rows at a time. It follows an Epilogue of width 1, and
// format.cuh.
//
// The weights are mma's large operand and eight rows its small one. A block has kTilesAcross tiles,
// and kParts warps take each tile's units in turn, kAhead of them in flight. Products are exact,
// and a unit's sums are scaled in fp32. The parts are added in order.

// Fp32 is cut into three bf16 that add up to it.
constexpr bool kCut = kSame<Activation, float>;
constexpr int kPieces = kCut ? 3 : 1;
template <bool Cut>
struct Operand {
  using Type = Activation;
};
template <>
struct Operand<true> {
  using Type = bf16;
};
using Half = Operand<kCut>::Type;

constexpr int kRows = 8 * kRowTiles;
constexpr int kRounds = (kUnits + kParts - 1) / kParts;

using Terms = Pack<Activation, kLaneTerms>;

// [pair of columns][as mma leaves them: two rows of the first column, then of the second]
using Sums = float[2][4];

// Terms 2 pair and 2 pair + 1, as halves, the least piece first.
DEVICE void cut(const Terms& terms, int pair, u32 (&pieces)[kPieces]) {
  float rest[2] = {terms[2 * pair], terms[2 * pair + 1]};
  UNROLL for (int piece = kPieces - 1; piece >= 0; --piece) {
    pieces[piece] = kCut ? high_halves(rest[0], rest[1]) : terms.words[pair];
    LANES(2) {
      const float taken = __uint_as_float(__float_as_uint(rest[l]) & 0xffff0000u);
      // An infinity must leave 0, not NaN.
      rest[l] = piece == kPieces - 1 && taken == rest[l] ? 0 : rest[l] - taken;
    }
  }
}

DEVICE void add_unit(const Unit& unit, const Terms (&terms)[kRowTiles], Sums (&sums)[kRowTiles]) {
  constexpr u32 kOne = kSame<Half, f16> ? 0x3c003c00 : 0x3f803f80;
  const u32 ones[4] = {kOne, kOne, kOne, kOne};
  u32 codes[kSlices][2][4];
  LANES(2 * kSlices) unit.decode<Half>(l / 2, l % 2, codes[l / 2][l % 2]);
  UNROLL for (int tile = 0; tile < kRowTiles; ++tile) {
    u32 rows[2 * kSlices][kPieces];
    LANES(2 * kSlices) cut(terms[tile], l, rows[l]);
    Sums own = {};
    float totals[4] = {};  // Of the rows alone, for the zero points to multiply.
    UNROLL for (int i = 0; i < kPieces * kSlices; ++i) {
      const int piece = i / kSlices, slice = i % kSlices;
      const u32 low = rows[2 * slice][piece], high = rows[2 * slice + 1][piece];
      LANES(2) multiply_add<Half>(own[l], codes[slice][l], low, high);
      if (kZeroPoints) multiply_add<Half>(totals, ones, low, high);
    }
    LANES(8) {
      float sum = own[l / 4][l % 4];
      if (kZeroPoints) sum = fmaf(-unit.zero_points[l / 2], totals[l % 2], sum);
      sums[tile][l / 4][l % 4] = fmaf(unit.scales[l / 2], sum, sums[tile][l / 4][l % 4]);
    }
  }
}

// One warp's part of the sums of `rows` rows.
DEVICE void sum_part(const Weights& weights, u32 part, const Activation* a, i64 row_stride,
                     int rows, Sums (&sums)[kRowTiles]) {
  const int own_row = threadIdx.x % 32 / 4;
  const Activation* starts[kRowTiles];
  LANES(kRowTiles) starts[l] = a + (8 * l + own_row) * row_stride + threadIdx.x % 4 * kLaneTerms;
  Unit units[kAhead] = {};
  Terms terms[kAhead][kRowTiles] = {};
  const auto read_rows = [&](u32 unit, Terms(&to)[kRowTiles]) {
    LANES(kRowTiles) {
      if (8 * l + own_row < rows) to[l] = load<kLaneTerms, kAligned>(starts[l] + unit * kUnitTerms);
    }
  };

  LANES(kAhead) if (part + l * kParts < kUnits) units[l] = weights.read(part + l * kParts);
  grid_wait();
  LANES(kAhead) if (part + l * kParts < kUnits) read_rows(part + l * kParts, terms[l]);
  _Pragma("unroll 1") for (u32 round = 0; round < kRounds; round += kAhead) {
    LANES(kAhead) {
      const u32 unit = part + (round + l) * kParts, next = unit + kAhead * kParts;
      if (kUnits % (kAhead * kParts) == 0 || unit < kUnits) add_unit(units[l], terms[l], sums);
      if (next < kUnits) units[l] = weights.read(next), read_rows(next, terms[l]);
    }
  }
}

DEVICE void multiply_packed(const Epilogue& epilogue, const Weights& weights, const Activation* a,
                            i64 row_stride, idx all_rows) {
  // Blocks that read the same weights are neighbours, and so find them in L2.
  idx group = blockIdx.x;
  const idx first_row = take_digit(group, (all_rows + kRows - 1) / kRows) * kRows;
  const int rows = least<idx>(kRows, all_rows - first_row);
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, part = warp % kParts;
  // A tile past the end repeats the last, and stores nothing.
  const u32 wanted = group * kTilesAcross + warp / kParts;
  const u32 tile = least<u32>(wanted, kTiles - 1);
  const u32 column = least<u32>(tile * kTileColumns + lane, kColumns - 1);
  const float factor = weights.factors[column];
  const Epilogue::Constants constants = epilogue.constants(column);

  Sums sums[kRowTiles] = {};
  sum_part(weights.of_lane(tile), part, a + first_row * row_stride, row_stride, rows, sums);

  // As [warp][row][column].
  float* parts = dynamic_shared<float>() + (warp - part) * kRows * kTileColumns;
  LANES(2 * kRowTiles) {
    const int row = l / 2 * 8 + lane % 4 * 2 + l % 2;
    const Sums& own = sums[l / 2];
    const float four[4] = {own[0][l % 2], own[0][2 + l % 2], own[1][l % 2], own[1][2 + l % 2]};
    if (row < rows)
      store<4>(parts + (part * kRows + row) * kTileColumns + lane / 4 * 4, pack<float>(four));
  }
  __syncthreads();
  if (wanted * kTileColumns + lane >= kColumns) return;
  for (int row = part; row < rows; row += kParts) {
    const Epilogue::Row at = epilogue.row(first_row + row);
    const Epilogue::Inputs inputs = epilogue.inputs(at, column);
    float total[1] = {};
    LANES(kParts) total[0] += parts[(l * kRows + row) * kTileColumns + lane];
    total[0] *= factor;
    epilogue.store(at, column, epilogue.compute(at, column, constants, inputs, total));
  }
}
