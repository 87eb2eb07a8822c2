#pragma once

#include "mma/tiles.cuh"

// A reader says where the kPieces pieces of one step of an operand come from, and where in their
// panel they go. A group takes them in passes, one piece to a thread.
namespace mma {

struct Piece {
  const uint4* from;
  u32 bytes;  // The rest is zeros.
};

constexpr int kPassRows = kGroupThreads / kStepPieces;
DEVICE u32 own_row() { return thread_in_group() / kStepPieces; }
DEVICE u32 own_piece() { return threadIdx.x % kStepPieces; }

// Of piece `piece` of a row of `terms` terms.
template <bool Ragged>
DEVICE u32 bytes_in_piece(u32 piece, u32 terms) {
  if (piece * kPieceTerms >= terms) return 0;
  return Ragged ? least<u32>(terms - piece * kPieceTerms, kPieceTerms) * sizeof(Element) : 16;
}

// Rows of a matrix that has its summed axis last.
template <int Rows, bool RaggedRows>
struct MatrixReader {
  static constexpr int kPieces = Rows * kStepPieces;
  static constexpr bool kRagged = kRaggedChannels;
  const uint4* start;
  u32 stride, first_piece, channels;
  int rows_left;

  DEVICE MatrixReader(const uint4* matrix, u32 stride, u32 first_row, u32 rows, u32 skipped,
                      u32 channels)
      : start(matrix + u64(first_row + own_row()) * stride + skipped + own_piece()),
        stride(stride),
        first_piece(skipped + own_piece()),
        channels(channels),
        rows_left(rows - first_row - own_row()) {}

  static DEVICE u32 place(int pass) {
    return swizzled(own_row(), own_piece()) + pass * kPassRows * kRowBytes;
  }
  DEVICE Piece piece(u32 step, int pass) const {
    const bool real = !RaggedRows || pass * kPassRows < rows_left;
    return {start + step * kStepPieces + u64(pass * kPassRows) * stride,
            real ? bytes_in_piece<kRagged>(first_piece + step * kStepPieces, channels) : 0};
  }
};

struct RowReader : MatrixReader<kTileRows, kRaggedRows> {
  DEVICE RowReader(const Sizes& sizes, const Tile& tile, const uint4* a)
      : MatrixReader(a + tile.batch_offset(sizes, sizes.a_batch_strides), sizes.a_stride,
                     tile.index * kTileRows, sizes.rows, tile.first_piece(), sizes.channels) {}
};

// For each tap in turn, the pixels that it meets. A step may span taps, so few channels waste
// nothing.
//
// Whether a tap is inside the image takes one addition. For each axis, a row's word has two fields:
// a guard bit less its first tap inside, and a guard bit plus its last. A tap's word adds the tap's
// position to the one and takes it from the other, which leaves all guard bits set only if it is
// inside.
struct PixelReader {
  static constexpr int kPieces = kTileRows * kStepPieces;
  static constexpr bool kRagged = false;
  static constexpr int kPasses = (kTileRows + kPassRows - 1) / kPassRows;
  const uint4* image;
  const Sizes& sizes;
  u32 first_piece;
  int corners[kPasses];  // Of the windows, in pieces from `image`.
  u32 limits[kPasses];

  static DEVICE constexpr u32 guard(int axis) { return 1u << (kFieldBits[axis] - 1); }
  static DEVICE constexpr u32 fields(int axis, u32 low, u32 high) {
    int shift = 0;
    for (int before = 0; before < axis; ++before) shift += 2 * kFieldBits[before];
    return (low + (high << kFieldBits[axis])) << shift;
  }
  // How many taps lie less than `distance` from a window's corner.
  static DEVICE u32 taps_before(int axis, int distance) {
    return least<u32>((greatest(distance, 0) + kDilations[axis] - 1u) / kDilations[axis],
                      kWindow[axis]);
  }

  DEVICE PixelReader(const Sizes& sizes, const Tile& tile, const uint4* a)
      : image(a), sizes(sizes), first_piece(tile.first_piece()) {
    LANES(kPasses) {
      // A row past the end repeats the last, and is not stored.
      u32 rest = least(tile.index * kTileRows + own_row() + l * kPassRows, sizes.rows - 1);
      int stride = kPixelStride;
      corners[l] = limits[l] = 0;
      UNROLL for (int axis = 0; axis < kAxes; ++axis) {
        const int corner = int(rest % sizes.output[axis]) * kStrides[axis] - kPads[axis];
        rest = rest / sizes.output[axis];
        corners[l] += corner * stride;
        stride *= sizes.input[axis];
        limits[l] += fields(axis, guard(axis) - taps_before(axis, -corner),
                            guard(axis) + taps_before(axis, int(sizes.input[axis]) - corner) - 1);
      }
      corners[l] += (tile.batch + rest) * stride;
    }
  }

  static DEVICE u32 place(int pass) { return RowReader::place(pass); }
  DEVICE Piece piece(u32 step, int pass) const {
    const u32 in_sum = step * kStepPieces + own_piece();
    // In the first form, the compiler sees that all threads have the same tap.
    u32 tap = kTapPieces % kStepPieces == 0 ? step * kStepPieces / kTapPieces : in_sum / kTapPieces;
    int offset = first_piece + in_sum - tap * kTapPieces;
    const bool real = tap < kTaps && (kGroupChannels == 0 || offset < kPixelPieces);
    int stride = kPixelStride;
    u32 word = 0;
    u32 guards = 0;
    UNROLL for (int axis = 0; axis < kAxes; ++axis) {
      const u32 position = axis + 1 == kAxes ? tap : tap % kWindow[axis];
      tap /= kWindow[axis];
      offset += position * kDilations[axis] * stride;
      stride *= sizes.input[axis];
      word += fields(axis, position, -position);
      guards += fields(axis, guard(axis), guard(axis));
    }
    const bool inside = (~(limits[pass] + word) & guards) == 0;
    return {image + (corners[pass] + offset), real && inside ? 16u : 0u};
  }
};

// Constants that pack() has laid out as [step][column][row of a panel], swizzled.
struct PackedWeights {
  static constexpr int kPieces = kTileColumns * kStepPieces;
  static constexpr bool kRagged = false;
  const uint4* start;
  u32 stride;

  DEVICE PackedWeights(const Sizes& sizes, const Tile& tile, const uint4* b)
      : start(b + u64(tile.column) * kStepPieces), stride(sizes.column_tiles * kPieces) {}

  static DEVICE u32 place(int pass) { return (thread_in_group() + pass * kGroupThreads) * 16; }
  DEVICE Piece piece(u32 step, int pass) const {
    return {start + thread_in_group() + u64(step) * stride + pass * kGroupThreads, 16};
  }

  // In a model, weights come from memory, whose latency the ring is too short to hide. So the first
  // few blocks that need the same ones divide up those beyond the ring, and bring them to L2.
  DEVICE void prefetch(const Sizes& sizes, const Tile& tile, const Steps& steps) const {
    constexpr u32 kPanelLines = kPieces / 8;
    constexpr u32 kThreads = kGroups * kGroupThreads;
    const u32 all_rows = sizes.batches * sizes.row_tiles;
    const u32 row = tile.batch * sizes.row_tiles + tile.index;
    const u32 turn = kBackwards ? all_rows - 1 - row : row;
    const u32 sharers = least(all_rows, 4u);
    if (turn >= sharers || kBand > 1) return;
    const u32 first = (steps.first + kAhead * kGroups) * kPanelLines + turn * kThreads;
    _Pragma("unroll 1") for (u32 line = first + threadIdx.x; line < steps.last * kPanelLines;
                             line += sharers * kThreads) {
      prefetch_to_l2(start + u64(line / kPanelLines) * stride + line % kPanelLines * 8);
    }
  }
};

// Any other B whose summed axis is last.
struct ColumnReader : MatrixReader<kTileColumns, kRaggedColumns> {
  DEVICE ColumnReader(const Sizes& sizes, const Tile& tile, const uint4* b)
      : MatrixReader(b + tile.batch_offset(sizes, sizes.b_batch_strides), sizes.b_stride,
                     tile.column, sizes.columns, 0, sizes.channels) {}
};

// A B whose columns are adjacent. Its panel has a row of kTransposedPitch bytes for each term.
struct TransposedReader {
  static constexpr int kRowPieces = kTileColumns / kPieceTerms;
  static constexpr int kPieces = kStepTerms * kRowPieces;
  static constexpr bool kRagged = kRaggedColumns;
  const uint4* start;
  u32 stride, channels, bytes;

  static DEVICE u32 term(int pass) {
    return thread_in_group() / kRowPieces + pass * (kGroupThreads / kRowPieces);
  }

  DEVICE TransposedReader(const Sizes& sizes, const Tile& tile, const uint4* b)
      : stride(sizes.b_stride), channels(sizes.channels) {
    const u32 piece = tile.column / kPieceTerms + threadIdx.x % kRowPieces;
    start = b + tile.batch_offset(sizes, sizes.b_batch_strides) + piece;
    bytes = bytes_in_piece<kRagged>(piece, sizes.columns);
  }

  static DEVICE u32 place(int pass) {
    return term(pass) * kTransposedPitch + threadIdx.x % kRowPieces * 16;
  }
  DEVICE Piece piece(u32 step, int pass) const {
    const u32 row = step * kStepTerms + term(pass);
    return {start + u64(row) * stride, row < channels ? bytes : 0};
  }
};

}  // namespace mma
