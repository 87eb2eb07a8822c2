#pragma once

#include "matrix/divisor.cuh"
#include "mma/ptx.cuh"

// How work and shared memory are divided. source.cpp writes the constants and types that this and
// the other files take as given, and fills in Sizes.
//
// A block makes one tile. Its warps form kGroups groups, which take the steps of the sum in turn. A
// group has kTeams teams side by side, each of kTeamWarps warps one above the other, and a warp has
// kBlocks blocks of 16 rows by kColumns columns. Operands move in pieces of 16 bytes.
namespace mma {

constexpr int kWarpRows = 16 * kBlocks;
constexpr int kTileRows = kWarpRows * kTeamWarps;
constexpr int kTileColumns = kColumns * kTeams;
constexpr int kGroupThreads = 32 * kTeamWarps * kTeams;

constexpr int kPieceTerms = 16 / sizeof(Element);
constexpr int kStepPieces = kRowBytes / 16;
constexpr int kStepTerms = kStepPieces * kPieceTerms;

// A thread's accumulators are kLines rows by kRuns runs of eight columns.
constexpr int kLines = 2 * kBlocks;
constexpr int kRuns = kColumns / 32;
using Sum = Epilogue::Accumulator;
using Accumulators = Sum[kBlocks][kColumns / 2];

// Strides are in pieces.
struct Sizes {
  Divisor tiles;
  Divisor row_tiles;  // Of one batch.
  Divisor column_tiles;
  Divisor inner_batches;
  Divisor patches_across;
  Divisor output[3];  // Of an image, width first.
  u32 input[3];
  u32 batches, rows, columns, channels;  // Rows are those of one batch.
  u32 steps;                             // Of one sum.
  u32 a_stride, a_batch_strides[2];
  u32 b_stride, b_batch_strides[2];
  u32 splits;  // Blocks to a sum.
  u32 share;   // Steps to each of them, but for the last.
};

struct Operands {
  const uint4* a;
  const uint4* b;
  const u8* next_weights;
  const u8* next_weights_end;
  void* partial_sums;
  u32* counters;
};

DEVICE u32 own_group() { return kGroups == 1 ? 0 : threadIdx.x / kGroupThreads; }
DEVICE u32 thread_in_group() { return threadIdx.x % kGroupThreads; }
DEVICE u32 own_team() { return thread_in_group() / 32 / kTeamWarps; }
DEVICE u32 warp_in_team() { return threadIdx.x / 32 % kTeamWarps; }

DEVICE u32 own_rank(const Sizes& sizes) { return kSplit ? blockIdx.x / sizes.tiles : 0; }
DEVICE u32 own_tile(const Sizes& sizes) { return blockIdx.x - own_rank(sizes) * sizes.tiles; }

struct Tile {
  u32 batch = 0;
  u32 index;   // Among the batch's row tiles.
  u32 column;  // The first.

  // Blocks go along a band of kBand rows of tiles, so that those in flight share operands in L2.
  DEVICE explicit Tile(const Sizes& sizes) {
    const u32 all_rows = sizes.batches * sizes.row_tiles;
    const u32 band = own_tile(sizes) / kBand / sizes.column_tiles;
    const u32 within = own_tile(sizes) - band * kBand * sizes.column_tiles;
    const u32 height = kBand == 1 ? 1 : least<u32>(kBand, all_rows - band * kBand);
    index = band * kBand + within % height;
    column = within / height * kTileColumns;
    if (kBackwards) index = all_rows - 1 - index;
    if (kBatched) {
      batch = index / sizes.row_tiles;
      index -= batch * sizes.row_tiles;
    }
  }

  // As a finisher wants it: from the first column of this thread's team, which may have none.
  DEVICE Tile of_team(const Sizes& sizes) const {
    Tile part = *this;
    part.column += own_team() * kColumns;
    if (kRaggedColumns) part.column = least(part.column, sizes.columns);
    return part;
  }

  DEVICE u64 batch_offset(const Sizes& sizes, const u32 (&strides)[2]) const {
    return u64(batch % sizes.inner_batches) * strides[0] +
           u64(batch / sizes.inner_batches) * strides[1];
  }

  // Where its sums start, in pieces, which is 0 unless the channels are in groups.
  DEVICE u32 first_piece() const {
    return column / kGroupColumns * kGroupChannels / kChannelAlignment *
           (kChannelAlignment / kPieceTerms);
  }

  // The first output pixel of a patch.
  DEVICE uint2 origin(const Sizes& sizes) const {
    const Divisor& across = sizes.patches_across;
    return {index % across * kPatchWidth, index / across * (kTileRows / kPatchWidth * kFold)};
  }
};

// The steps of the sum that this block takes. Its groups make the same number of turns, and a step
// past the last multiplies zeros.
struct Steps {
  u32 first, last;

  DEVICE explicit Steps(const Sizes& sizes)
      : first(own_rank(sizes) * sizes.share),
        last(kSplit ? least(first + sizes.share, sizes.steps) : sizes.steps) {}

  DEVICE u32 turns() const { return (last - first + kGroups - 1) / kGroups; }
  DEVICE u32 at(u32 turn) const { return first + turn * kGroups + own_group(); }
};

// Where a piece lies in a panel whose rows have kRowBytes. Bits 7 and up of the offset flip those
// from 4 up, so that the same piece of eight neighbouring rows takes all the banks once.
DEVICE u32 swizzled(u32 row, u32 piece) {
  return row * kRowBytes + (piece ^ row * kRowBytes / 128 % kStepPieces) * 16;
}

// While summing: each group's ring of kSlots slots, each with a step's B and A, and then patches.
// After that: the groups' sums, and the finisher's scratch.
struct Memory {
  u8* base;

  DEVICE u8* b(u32 slot) const { return base + (own_group() * kSlots + slot) * kSlotBytes; }
  DEVICE u8* a(u32 slot) const { return b(slot) + kBPanelBytes; }
  DEVICE u8* patch(u32 chunk) const {
    return base + kSlots * kSlotBytes + chunk % kPatchSlots * kPatchBytes;
  }
  template <class T>
  DEVICE T* scratch() const {
    return reinterpret_cast<T*>(base + (kGroups - 1) * kGroupThreads * sizeof(Accumulators));
  }
};

struct Place {
  Epilogue::Row row;
  bool in_range;
};

// The row that quad `quad` has in line `line` of the team's warp `warp`. In a folded patch the
// lanes of a quad have four output rows, in the place of four runs of columns.
DEVICE Place locate(const Sizes& sizes, const Epilogue& epilogue, const Tile& tile, u32 warp,
                    u32 line, u32 quad = threadIdx.x % 32 / 4) {
  const u32 in_tile = warp * kWarpRows + 8 * line + quad;
  if constexpr (kPatch) {
    const uint2 origin = tile.origin(sizes);
    const u32 x = origin.x + in_tile % kPatchWidth;
    const u32 y = origin.y + in_tile / kPatchWidth * kFold + threadIdx.x % kFold;
    return {epilogue.row(tile.batch * sizes.rows + y * sizes.output[0] + x),
            x < sizes.output[0] && y < sizes.output[1]};
  } else {
    const u32 row = tile.index * kTileRows + in_tile;
    return {epilogue.row(tile.batch * sizes.rows + row), !kRaggedRows || row < sizes.rows};
  }
}

}  // namespace mma

namespace matrix {
using namespace mma;
}
