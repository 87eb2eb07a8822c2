#pragma once

#include "hopper/ptx.cuh"

// Multiplies packed weights by kRows rows at a time, on Hopper. It follows an Epilogue, format.cuh
// and wgmma(), and reads the rows as stage_rows.cuh leaves them.
//
// Each warp of kGroups warpgroups has a tile of the weights. It loads and dequantises them in its
// registers, from which they are wgmma's 64x16 operand. The rows, which are the other operand, pass
// through a ring of kDepth stages of kStageUnits units. Several blocks may share a sum.

constexpr int kWarps = 4 * kGroups;
constexpr int kStages = (kUnits + kStageUnits - 1) / kStageUnits;
constexpr int kChunkBytes = 16 * kRows;
constexpr int kStageBytes = kStageUnits * 2 * kSlices * kChunkBytes;
constexpr int kTileGroups = (kTiles + kWarps - 1) / kWarps;

// The stored scales reach 2^14, so fp16 holds a code times its scale only once that is this much
// smaller.
constexpr float kHeadroom = kSame<Activation, f16> ? 256 : 1;
constexpr u32 kInverseHeadroom = 0x1c001c00, kMinusOnes = 0xbc00bc00, kMinusZeros = 0x80008000;

// [pair of the lane's columns][8 rows][as mma leaves them: two rows of one column, then the
// other's]
using Sums = float[2][kRows / 2];
using Operands = u32[kSlices][2][4];

// Steps count the block's stages from 0. A warp that only copied would cost the others registers,
// so the first warp does that as well.
class Ring {
 public:
  DEVICE Ring(const u8* from, u32 steps)
      : start_(hopper::shared_address(dynamic_shared<uint4>())), from_(from), steps_(steps) {
    if (threadIdx.x < kDepth) full(threadIdx.x).init(1), empty(threadIdx.x).init(kWarps);
    hopper::publish_barriers();
    __syncthreads();
  }

  DEVICE u32 steps() const { return steps_; }

  DEVICE void request(u32 step) const {
    if (__shfl_sync(~0u, threadIdx.x, 0) != 0 || step >= steps_) return;
    if (step >= kDepth) empty(step).wait(parity(step) ^ 1);
    if (hopper::elected()) {
      full(step).expect(kStageBytes);
      hopper::copy_bytes<false>(address(step), full(step), from_ + u64(step) * kStageBytes,
                                kStageBytes);
    }
    __syncwarp();
  }

  // Gives its address.
  DEVICE u32 await(u32 step) const {
    full(step).wait(parity(step));
    return address(step);
  }

  DEVICE void release(u32 step) const {
    if (threadIdx.x % 32 == 0) empty(step).arrive();
  }

 private:
  DEVICE u32 address(u32 step) const { return start_ + step % kDepth * kStageBytes; }
  DEVICE hopper::Barrier full(u32 step) const {
    return {start_ + kDepth * kStageBytes + step % kDepth * 16};
  }
  DEVICE hopper::Barrier empty(u32 step) const { return {full(step).address + 8}; }
  static DEVICE u32 parity(u32 step) { return step / kDepth % 2; }

  u32 start_;
  const u8* from_;
  u32 steps_;
};

// One of four halves, twice.
DEVICE u32 twice(const u32 (&words)[2], int half) {
  return __byte_perm(words[half / 2], 0, half % 2 == 0 ? 0x1010 : 0x3232);
}

DEVICE void dequantize(const Unit& unit, Operands& operands) {
  u32 scales[2];
  LANES(2) scales[l] = fma_pairs<false>(unit.scales.words[l], kInverseHeadroom, kMinusZeros);
  UNROLL for (int i = 0; i < 2 * kSlices; ++i) {
    u32(&halves)[4] = operands[i / 2][i % 2];
    unit.decode<f16>(i / 2, i % 2, halves);
    LANES(4) {
      const int column = i % 2 * 2 + l % 2;
      if constexpr (kSame<Activation, f16>) {
        if (kZeroPoints)
          halves[l] =
              fma_pairs<false>(twice(unit.zero_points.words, column), kMinusOnes, halves[l]);
        halves[l] = fma_pairs<false>(halves[l], twice(scales, column), kMinusZeros);
      } else {
        const auto weight = [&](int term) {
          const float code = Pack<f16, 2>{halves[l]}[term];
          return (kZeroPoints ? code - unit.zero_points[column] : code) * unit.scales[column];
        };
        halves[l] = round_pair<bf16>(weight(0), weight(1));
      }
    }
  }
}

// Sums the ring's stages, which start at the stage `first`.
DEVICE void sum_stages(const Weights& weights, const Ring& ring, u32 first, Sums& sums) {
  const u32 steps = ring.steps();
  const auto read = [&](u32 step, int in_stage) {
    const u32 unit = (first + step) * kStageUnits + in_stage;
    return step < steps && (kUnits % kStageUnits == 0 || unit < kUnits) ? weights.read(unit)
                                                                        : Unit{};
  };
  Unit units[kStageUnits];
  LANES(kStageUnits) units[l] = read(0, l);
  grid_wait();
  LANES(kDepth) ring.request(l);
  // One unit is dequantised while the one before it is multiplied.
  Operands operands[2];
  _Pragma("unroll 1") for (u32 step = 0; step < steps; ++step) {
    const u32 low = ring.await(step) / 16 | kChunkBytes / 16 << 16;
    UNROLL for (int u = 0; u < kStageUnits; ++u) {
      dequantize(units[u], operands[u % 2]);
      units[u] = read(step + 1, u);
      LANES(8 * kSlices) asm volatile("" : "+r"(operands[u % 2][l / 8][l / 4 % 2][l % 4]));
      hopper::begin_products();
      LANES(2 * kSlices) {
        const u32 chunk = 2 * (u * kSlices + l / 2);
        wgmma(sums[l % 2], operands[u % 2][l / 2][l % 2],
              hopper::descriptor<16, 128>(low + chunk * (kChunkBytes / 16)));
      }
      hopper::commit_products();
      hopper::await_products<1>();
      if (u == 0 && step > 0) ring.release(step - 1);
      // By now the other warps have most likely released it too.
      if (u == 2 && step > 0) ring.request(step - 1 + kDepth);
    }
  }
  hopper::await_products<0>();
  LANES(kRows) hopper::pin(sums[l % 2][l / 2]);
}

// Leaves a warp's sums for the others that share them. The last to do so adds them all, in order,
// and gets true.
DEVICE bool merge_parts(Sums& sums, u32 part, u32 parts, float4* partials, u32* counter) {
  constexpr int kVectors = kRows / 4;
  const auto own = [&](int vector) { return &sums[vector % 2][vector / 2 * 4]; };
  partials += threadIdx.x % 32;
  LANES(kVectors) {
    partials[(part * kVectors + l) * 32] = float4{own(l)[0], own(l)[1], own(l)[2], own(l)[3]};
  }
  __threadfence();
  __syncwarp();
  const u32 before = threadIdx.x % 32 == 0 ? atomicInc(counter, parts - 1) : 0;
  if (__shfl_sync(~0u, before, 0) != parts - 1) return false;
  __threadfence();
  LANES(kRows) sums[l % 2][l / 2] = 0;
  _Pragma("unroll 1") for (; parts > 0; --parts, partials += kVectors * 32) {
    LANES(kVectors) {
      const float4 x = __ldcg(partials + l * 32);
      own(l)[0] += x.x, own(l)[1] += x.y, own(l)[2] += x.z, own(l)[3] += x.w;
    }
  }
  return true;
}

DEVICE void finish_tile(const Epilogue& epilogue, const Sums& sums, const Pack<float, 4>& factors,
                        u32 column, idx first_row, idx rows) {
  if (column >= kColumns) return;
  const Epilogue::Constants constants = epilogue.constants(column);
  // A few rows' inputs are on their way at once.
  constexpr int kTogether = 4;
  UNROLL for (int first = 0; first < kRows / 4; first += kTogether) {
    const auto row = [&](int l) { return first_row + (first + l) / 2 * 8 + l % 2; };
    if (row(0) >= rows) return;
    Epilogue::Inputs inputs[kTogether];
    LANES(kTogether) inputs[l] = epilogue.inputs(epilogue.row(least(row(l), rows - 1)), column);
    UNROLL for (int r = 0; r < kTogether; ++r) {
      if (row(r) >= rows) return;
      float totals[4];
      LANES(4) {
        const float sum = sums[l / 2][(first + r) / 2 * 4 + l % 2 * 2 + r % 2];
        totals[l] = sum * (factors[l] * kHeadroom);
      }
      const Epilogue::Row at = epilogue.row(row(r));
      epilogue.store(at, column, epilogue.compute(at, column, constants, inputs[r], totals));
    }
  }
}

DEVICE void multiply_staged(const Epilogue& epilogue, const Weights& all_weights, const u8* staged,
                            idx rows, u32 parts, float4* partials, u32* counters) {
  // Blocks that read the same weights are neighbours, and so find them in L2.
  u32 rest = blockIdx.x;
  const u32 row_tiles = (rows + kRows - 1) / kRows, row_tile = take_digit(rest, row_tiles);
  const u32 group = take_digit(rest, kTileGroups), part = rest;
  const u32 first = part * kStages / parts, steps = (part + 1) * kStages / parts - first;
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const Ring ring(staged + (u64(row_tile) * kStages + first) * kStageBytes, steps);

  // A tile past the end repeats the last, and stores nothing.
  const u32 tile = group * kWarps + warp;
  const Weights weights = all_weights.of_lane(least<u32>(tile, kTiles - 1));
  Sums sums = {};
  LANES(kRows) hopper::pin(sums[l % 2][l / 2]);
  sum_stages(weights, ring, first, sums);
  if (tile >= kTiles) return;
  const Pack<float, 4> factors = load<4>(weights.factors);
  const u64 shared = u64(row_tile) * kTiles + tile;
  if (parts == 1 ||
      merge_parts(sums, part, parts, partials + shared * parts * kRows * 8, counters + shared))
    finish_tile(epilogue, sums, factors, tile * kTileColumns + lane / 4 * 4,
                idx(row_tile) * kRows + lane % 4 * 2, rows);
}
