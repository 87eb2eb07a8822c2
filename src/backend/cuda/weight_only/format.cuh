#pragma once

#include "codegen/codes.cuh"

// Weights as format.cpp packs them. A tile is 32 columns, and a unit is 16 or 32 terms of a tile:
// what a warp loads at once. Lane 4 g + t has columns 4 g to 4 g + 3, and the t-th quarter of the
// unit's terms. Its codes are in the order in which mma takes them as its 16x16 operand, with
// columns for rows, so they go from memory to the tensor cores with no shuffle.
//
// A code is stored plus 8 or 128, so that it is unsigned. A scale is stored over its column's
// factor, a power of two, which keeps it from fp16's subnormals.

constexpr int kTileColumns = 32;
constexpr int kTiles = (kColumns + kTileColumns - 1) / kTileColumns;
constexpr int kUnitTerms = 16 * kSlices;
constexpr int kUnits = kTerms / kUnitTerms;
constexpr int kLaneTerms = kUnitTerms / 4;
constexpr int kLaneWords = kSlices * kBits / 2;

#define WEIGHT_PARAMETERS \
  const u32 *codes, const float *factors, const Scale *scales, const Scale *zero_points
#define WEIGHT_ARGUMENTS codes, factors, scales, zero_points

// Two floats, cut off to bf16.
DEVICE u32 high_halves(float low, float high) {
  return __byte_perm(__float_as_uint(low), __float_as_uint(high), 0x7632);
}

// A lane's share of a unit.
struct Unit {
  Pack<u32, kLaneWords> codes;
  Pack<Scale, 4> scales, zero_points;

  // The codes of one slice in columns 2 pair and 2 pair + 1 of the lane's four, as exact halves.
  // Word j has column j % 2 of those, and terms j / 2 * 2 and the next of the lane's four.
  template <class Half>
  DEVICE void decode(int slice, int pair, u32 (&halves)[4]) const {
    const u32* words = codes.words + (2 * slice + pair) * kBits / 4;
    LANES(4) halves[l] = kBits == 4 ? nibbles<Half>(words[0], l) : bytes<Half>(words[l / 2], l % 2);
  }

 private:
  // A code is put in the low bits of a power of two, which is then taken away with the offset.
  template <class Half>
  static DEVICE u32 nibbles(u32 word, int first) {
    if constexpr (kSame<Half, bf16>) {
      const u32 above_128 = mask_and_set<0x000f000f, 0x43004300>(word >> 4 * first);
      return fma_pairs<true>(above_128, 0x3f803f80, 0xc308c308);  // x - 136
    }
    // Fp16 has room for the next nibble too, which saves its shift.
    word >>= first / 2 * 8;
    if (first % 2 == 0)  // x - 1032
      return fma_pairs<false>(mask_and_set<0x000f000f, 0x64006400>(word), 0x3c003c00, 0xe408e408);
    // x / 16 - 72
    return fma_pairs<false>(mask_and_set<0x00f000f0, 0x64006400>(word), 0x2c002c00, 0xd480d480);
  }

  template <class Half>
  static DEVICE u32 bytes(u32 word, int pair) {
    if constexpr (kSame<Half, bf16>) {
      const auto code = [&](int at) { return float_at(Pack<u8, 4>{word}, at) - 128; };
      return high_halves(code(2 * pair), code(2 * pair + 1));
    }
    const u32 above_1024 = __byte_perm(word, 0x64646464, pair == 0 ? 0x4140 : 0x4342);
    return fma_pairs<false>(above_1024, 0x3c003c00, 0xe480e480);  // x - 1152
  }
};

struct Weights {
  const u32* codes;  // [tile][unit][lane][word]
  const float* factors;
  const Scale* scales;  // [tile][block][column], and so are the zero points.
  const Scale* zero_points;

  // With each pointer at this lane's first element in the tile.
  DEVICE Weights of_lane(u32 tile) const {
    const u32 lane = threadIdx.x % 32;
    const u64 scale = u64(tile) * (kTerms / kBlock) * kTileColumns + lane / 4 * 4;
    return {codes + (u64(tile) * kUnits * 32 + lane) * kLaneWords,
            factors + tile * kTileColumns + lane / 4 * 4, scales + scale, zero_points + scale};
  }

  DEVICE Unit read(u32 unit) const {
    const u32 scale = unit / (kBlock / kUnitTerms) * kTileColumns;
    Unit result{load<kLaneWords>(codes + unit * 32 * kLaneWords), load<4>(scales + scale)};
    if (kZeroPoints) result.zero_points = load<4>(zero_points + scale);
    return result;
  }
};
