#pragma once

#include "hopper/ptx.cuh"

// Multiplies packed weights by kRows rows at a time, on Hopper. It follows an Epilogue, format.cuh
// and wgmma(), and reads the rows as stage_rows.cuh leaves them.
//
// Each warp of kGroups warpgroups has a tile of the weights. It dequantises them in its registers,
// from which they are wgmma's 64x16 operand, and the rows are the other. Both arrive through a ring
// of kDepth stages of kStageUnits units. Several blocks may share a sum.

constexpr int kWarps = 4 * kGroups;
constexpr int kStages = (kUnits + kStageUnits - 1) / kStageUnits;
constexpr int kStageSlices = kStageUnits * kSlices;
constexpr int kTileGroups = (kTiles + kWarps - 1) / kWarps;

// A stage holds the rows, and then for each warp its codes, its scales and any zero points.
constexpr int kChunkBytes = 16 * kRows;
constexpr int kRowsBytes = kStageSlices * 2 * kChunkBytes;
constexpr int kUnitBytes = 128 * kLaneWords;
constexpr int kScalesBytes = kTileColumns * sizeof(Scale);
constexpr int kWarpBytes = kStageUnits * (kUnitBytes + (1 + kZeroPoints) * kScalesBytes);
constexpr int kStageBytes = kRowsBytes + kWarps * kWarpBytes;

// The stored scales reach 2^14, so fp16 holds a code times its scale only once that is this much
// smaller.
constexpr float kHeadroom = kSame<Activation, f16> ? 256 : 1;
constexpr u32 kInverseHeadroom = 0x1c001c00, kMinusOnes = 0xbc00bc00, kMinusZeros = 0x80008000;

// [pair of the lane's columns][8 rows][as mma leaves them: two rows of one column, then the
// other's]
using Sums = float[2][kRows / 2];

// Steps count the block's stages from 0. A warp that only copied would cost the others registers,
// so each warp requests its own weights, and the first also the rows.
class Ring {
 public:
  // Of the `steps` stages from `first` on, in this warp's tile and this block's rows.
  DEVICE Ring(const Weights& weights, u32 tile, const u8* rows, u32 first, u32 steps)
      : weights_(weights), tile_(tile), rows_(rows), first_(first), steps_(steps) {
    if (threadIdx.x < kDepth) full(threadIdx.x).init(kWarps + 1), empty(threadIdx.x).init(kWarps);
    hopper::publish_barriers();
    __syncthreads();
  }

  DEVICE u32 steps() const { return steps_; }

  DEVICE void request_weights(u32 step) const {
    if (step >= steps_) return;
    const u32 unit = first_unit(step), units = least<u32>(kStageUnits, kUnits - unit);
    const u32 scales_bytes = (block_of(unit + units - 1) - block_of(unit) + 1) * kScalesBytes;
    const u64 scale = (u64(tile_) * (kTerms / kBlock) + block_of(unit)) * kTileColumns;
    const u32* codes = weights_.codes + (u64(tile_) * kUnits + unit) * (kUnitBytes / 4);
    const auto copy = [&](int offset, const void* from, u32 bytes) {
      hopper::copy_bytes<false>(hopper::shared_address(own(step) + offset), full(step), from,
                                bytes);
    };
    __syncwarp();
    if (hopper::elected()) {
      full(step).expect(units * kUnitBytes + (1 + kZeroPoints) * scales_bytes);
      copy(0, codes, units * kUnitBytes);
      copy(kScalesStart, weights_.scales + scale, scales_bytes);
      if (kZeroPoints) copy(kZeroPointsStart, weights_.zero_points + scale, scales_bytes);
    }
    __syncwarp();
  }

  DEVICE void request_rows(u32 step) const {
    if (warp_ != 0 || step >= steps_) return;
    if (step >= kDepth) empty(step).wait(parity(step) ^ 1);
    if (hopper::elected()) {
      full(step).expect(kRowsBytes);
      hopper::copy_bytes<false>(rows_address(step), full(step),
                                rows_ + u64(first_ + step) * kRowsBytes, kRowsBytes);
    }
    __syncwarp();
  }

  DEVICE void await(u32 step) const { full(step).wait(parity(step)); }
  DEVICE u32 rows_address(u32 step) const { return hopper::shared_address(stage(step)); }

  // Past the last unit, the weights are zeros.
  DEVICE Unit read(u32 step, int in_stage) const {
    const u32 unit = first_unit(step), lane = threadIdx.x % 32;
    if (kUnits % kStageUnits != 0 && unit + in_stage >= kUnits) return {};
    const auto scales_at = [&](int start) {
      const u32 block =
          kBlock == kUnitTerms ? in_stage : block_of(unit + in_stage) - block_of(unit);
      return load<4>(reinterpret_cast<const Scale*>(own(step) + start) + block * kTileColumns +
                     lane / 4 * 4);
    };
    const auto* codes = reinterpret_cast<const u32*>(own(step) + in_stage * kUnitBytes);
    Unit result{load<kLaneWords>(codes + lane * kLaneWords), scales_at(kScalesStart)};
    if (kZeroPoints) result.zero_points = scales_at(kZeroPointsStart);
    return result;
  }

  DEVICE void release_rows(u32 step) const {
    if (threadIdx.x % 32 == 0) empty(step).arrive();
  }

 private:
  static constexpr int kScalesStart = kStageUnits * kUnitBytes;
  static constexpr int kZeroPointsStart = kScalesStart + kStageUnits * kScalesBytes;

  static DEVICE u32 block_of(u32 unit) { return unit / (kBlock / kUnitTerms); }
  static DEVICE u32 parity(u32 step) { return step / kDepth % 2; }
  static DEVICE u8* stage(u32 step) { return dynamic_shared<u8>() + step % kDepth * kStageBytes; }
  static DEVICE hopper::Barrier full(u32 step) {
    return {hopper::shared_address(stage(0)) + kDepth * kStageBytes + step % kDepth * 16};
  }
  static DEVICE hopper::Barrier empty(u32 step) { return {full(step).address + 8}; }
  DEVICE u8* own(u32 step) const { return stage(step) + kRowsBytes + warp_ * kWarpBytes; }
  DEVICE u32 first_unit(u32 step) const { return (first_ + step) * kStageUnits; }

  const Weights weights_;
  const u32 tile_;
  const u8* rows_;
  const u32 first_, steps_;
  const u32 warp_ = __shfl_sync(~0u, threadIdx.x / 32, 0);
};

// One of two halves, twice.
DEVICE u32 twice(u32 halves, int which) {
  return __byte_perm(halves, 0, which == 0 ? 0x1010 : 0x3232);
}

// One slice of one pair of the lane's columns.
DEVICE void dequantize(const Unit& unit, int slice, int pair, u32 (&halves)[4]) {
  unit.decode<f16>(slice, pair, halves);
  const u32 scales = fma_pairs<false>(unit.scales.words[pair], kInverseHeadroom, kMinusZeros);
  LANES(4) {
    if constexpr (kSame<Activation, f16>) {
      if (kZeroPoints)
        halves[l] =
            fma_pairs<false>(twice(unit.zero_points.words[pair], l % 2), kMinusOnes, halves[l]);
      halves[l] = fma_pairs<false>(halves[l], twice(scales, l % 2), kMinusZeros);
    } else {
      const int column = 2 * pair + l % 2;
      const auto weight = [&](int term) {
        const float code = Pack<f16, 2>{halves[l]}[term];
        return (kZeroPoints ? code - unit.zero_points[column] : code) * unit.scales[column];
      };
      halves[l] = round_pair<bf16>(weight(0), weight(1));
    }
  }
  LANES(4) asm volatile("" : "+r"(halves[l]));
}

DEVICE void sum_stages(const Ring& ring, Sums& sums) {
  _Pragma("unroll 1") for (u32 step = 0; step < kDepth; ++step) ring.request_weights(step);
  grid_wait();
  _Pragma("unroll 1") for (u32 step = 0; step < kDepth; ++step) ring.request_rows(step);
  // One slice is dequantised while the one before it is multiplied.
  u32 operands[2][2][4];
  _Pragma("unroll 1") for (u32 step = 0; step < ring.steps(); ++step) {
    ring.await(step);
    Unit units[kStageUnits];
    LANES(kStageUnits) units[l] = ring.read(step, l);
    const u32 low = ring.rows_address(step) / 16 | kChunkBytes / 16 << 16;
    UNROLL for (int slice = 0; slice < kStageSlices; ++slice) {
      LANES(2) dequantize(units[slice / kSlices], slice % kSlices, l, operands[slice % 2][l]);
      hopper::begin_products();
      const u64 rows = hopper::descriptor<16, 128>(low + slice * 2 * (kChunkBytes / 16));
      LANES(2) wgmma(sums[l], operands[slice % 2][l], rows);
      hopper::commit_products();
      hopper::await_products<1>();
      if (slice == 0 && step > 0) ring.release_rows(step - 1);
    }
    ring.request_weights(step + kDepth);
    // By now the other warps have most likely released that stage too.
    if (step > 0) ring.request_rows(step - 1 + kDepth);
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

DEVICE void multiply_staged(const Epilogue& epilogue, const Weights& weights, const u8* staged,
                            idx rows, u32 parts, float4* partials, u32* counters) {
  // Blocks that read the same weights are neighbours, and so find them in L2.
  u32 rest = blockIdx.x;
  const u32 row_tiles = (rows + kRows - 1) / kRows, row_tile = take_digit(rest, row_tiles);
  const u32 group = take_digit(rest, kTileGroups), part = rest;
  const u32 first = part * kStages / parts, steps = (part + 1) * kStages / parts - first;
  // A tile past the end repeats the last, and stores nothing.
  const u32 lane = threadIdx.x % 32, tile = __shfl_sync(~0u, group * kWarps + threadIdx.x / 32, 0);
  const Ring ring(weights, least<u32>(tile, kTiles - 1),
                  staged + u64(row_tile) * kStages * kRowsBytes, first, steps);
  const Pack<float, 4> factors = load<4>(weights.of_lane(least<u32>(tile, kTiles - 1)).factors);

  Sums sums = {};
  LANES(kRows) hopper::pin(sums[l % 2][l / 2]);
  sum_stages(ring, sums);
  if (tile >= kTiles) return;
  const u64 shared = u64(row_tile) * kTiles + tile;
  if (parts == 1 ||
      merge_parts(sums, part, parts, partials + shared * parts * kRows * 8, counters + shared))
    finish_tile(epilogue, sums, factors, tile * kTileColumns + lane / 4 * 4,
                idx(row_tile) * kRows + lane % 4 * 2, rows);
}
