#pragma once

#include "hopper/tiles.cuh"

// The producers. One thread fills A's ring and another B's, so that weights are already on their
// way while the first still waits for the kernels ahead.
namespace hopper {

// Of a shared tile, each block of the pair fetches half.
constexpr int kOwnRows = kShareA ? kTileRows / 2 : kTileRows;
DEVICE u32 first_own_row() { return kShareA ? cluster_rank() * kOwnRows : 0; }

// A's rows as they lie in a matrix.
struct RowReader {
  int channel, row, batch[2];

  DEVICE RowReader(const Sizes& sizes, const Tile& tile, u32)
      : channel(tile.first_channel()),
        row(tile.index * kTileRows + first_own_row()),
        batch{int(tile.batch % sizes.inner_batches * sizes.a_moves[0]),
              int(tile.batch / sizes.inner_batches * sizes.a_moves[1])} {}

  DEVICE int channel_of(u32 box) const { return channel + box * kChunk; }
  // These say what of a box is not the copy engine's zeros.
  DEVICE bool has_layer(const Sizes&, u32) const { return true; }
  DEVICE bool is_real(const Sizes& sizes, u32 byte) const {
    return row + byte / kChunkBytes < sizes.rows;
  }

  DEVICE void read(const Sizes&, const TensorMap& map, u32 to, Barrier done, u32 box) {
    if constexpr (kBatched) {
      copy_box<kShareA>(to, done, map, channel_of(box), row, batch[0], batch[1]);
    } else {
      copy_box<kShareA>(to, done, map, channel_of(box), row);
    }
  }
};

// For each tap in turn, the pixels that it meets, gathered by the copy engine.
struct PixelReader {
  int corner[kAxes];
  int channel, image;
  u32 tap, chunk;

  DEVICE PixelReader(const Sizes& sizes, const Tile& tile, u32 first_box)
      : channel(tile.first_channel()),
        tap(kSplit > 1 || kSkipsPadding ? first_box / sizes.chunks : 0),
        chunk(first_box - tap * sizes.chunks) {
    u32 rest = tile.index * kTileRows + first_own_row();
    UNROLL for (int axis = 0; axis < kAxes; ++axis) {
      corner[axis] = int(rest % sizes.output[axis]) * kStrides[axis] - kPads[axis];
      rest = rest / sizes.output[axis];
    }
    image = tile.batch + rest;
  }

  DEVICE void read(const Sizes& sizes, const TensorMap& map, u32 to, Barrier done, u32) {
    u16 offsets[kAxes];
    u32 rest = tap;
    UNROLL for (int axis = 0; axis < kAxes; ++axis) {
      offsets[axis] = rest % kWindow[axis] * kDilations[axis];
      rest /= kWindow[axis];
    }
    copy_pixels<kShareA>(to, done, map, channel + chunk * kChunk, corner, image, offsets);
    if (++chunk == sizes.chunks) chunk = 0, ++tap;
  }
};

// All that a rectangle of output pixels depends on, once. Columns that are a stride apart go to
// one plane, where they are neighbours. In a volume, each layer of the window is a step of its own.
struct PatchReader {
  static constexpr u32 kLayers = kAxes == 3 ? kWindow[kAxes - 1] : 1;
  static constexpr int kPlaneBytes = kASlotBytes / kStrides[0];

  int channel, x, y, z, image;

  DEVICE PatchReader(const Sizes& sizes, const Tile& tile, u32)
      : channel(tile.first_channel()), image(tile.batch) {
    const uint3 origin = tile.origin(sizes);
    x = int(origin.x) * kStrides[0] - kPads[0];
    y = int(origin.y) * kStrides[1] - kPads[1];
    z = int(origin.z) * kStrides[kAxes - 1] - kPads[kAxes - 1];
  }

  DEVICE int channel_of(u32 box) const { return channel + box / kLayers * kChunk; }
  DEVICE int layer_of(u32 box) const { return z + box % kLayers * kDilations[kAxes - 1]; }
  DEVICE bool has_layer(const Sizes& sizes, u32 box) const {
    return kAxes == 2 || u32(layer_of(box)) < sizes.input[2];
  }
  DEVICE bool is_real(const Sizes& sizes, u32 byte) const {
    const u32 plane = byte / kPlaneBytes;
    const u32 pixel = byte % kPlaneBytes / kChunkBytes;
    return plane < kStrides[0] && pixel < kPlaneWidth * kPlaneHeight &&
           x + plane + pixel % kPlaneWidth * kStrides[0] < sizes.input[0] &&
           y + pixel / kPlaneWidth < sizes.input[1];
  }

  DEVICE void read(const Sizes&, const TensorMap& map, u32 to, Barrier done, u32 box) {
    UNROLL for (int plane = 0; plane < kStrides[0]; ++plane) LANES(kPieces) {
      const int skipped = l * (kPlaneWidth / kPieces);
      const u32 piece = to + plane * kPlaneBytes + skipped * kChunkBytes;
      const int left = x + plane + skipped * kStrides[0];
      if constexpr (kAxes == 3) {
        copy_box<false>(piece, done, map, channel_of(box), left, y, layer_of(box), image);
      } else {
        copy_box<false>(piece, done, map, channel_of(box), left, y, image);
      }
    }
  }
};

template <class Reader>
DEVICE void produce_a(const Sizes& sizes, const TensorMap& map, const TensorMap* residual,
                      RingA ring) {
  u32 unit = first_unit();
  Steps steps(sizes, Tile(sizes, unit));
  Reader reader(sizes, Tile(sizes, unit), steps.first * kBoxes);
  // As little as possible is left to do once the kernels ahead have ended.
  u32 claimed = least<u32>(ring.depth, steps.count());
  _Pragma("unroll 1") for (u32 at = 0; at < claimed; ++at) ring.landed(at).expect(kALoadBytes);
  grid_wait();
  while (true) {
    _Pragma("unroll 1") for (u32 step = steps.first; step < steps.last; ++step, ring.advance()) {
      if (claimed > 0) {
        --claimed;
      } else {
        ring.claim(kALoadBytes);
      }
      LANES(kBoxes) {
        const u32 to = ring.slot() + (l * kTileRows + first_own_row()) * kChunkBytes;
        reader.read(sizes, map, to, ring.landed(ring.index), step * kBoxes + l);
      }
    }
    if constexpr (kPrefetchesResidual) {
      const Tile tile(sizes, unit);
      prefetch_to_l2(*residual, tile.column, tile.batch * sizes.rows + tile.index * kTileRows);
    }
    unit += unit_stride();
    if (unit >= unit_count(sizes)) break;
    steps = Steps(sizes, Tile(sizes, unit));
    reader = Reader(sizes, Tile(sizes, unit), steps.first * kBoxes);
  }
  ring.drain();
}

// Constants that pack.cpp has laid out as [panel][column][row of a panel], swizzled.
struct PackedWeights {
  const unsigned char* bytes;

  DEVICE const unsigned char* panel(const Sizes& sizes, const Tile& tile, u32 index) const {
    const u32 columns = sizes.column_units * (kShareA ? 2 : 1) * kColumns;
    return bytes + (u64(index) * columns + tile.column) * kPanelRowBytes;
  }

  DEVICE void read(const Sizes& sizes, const Tile& tile, const RingB& ring, u32 slot) const {
    constexpr u32 kOwnBytes = kShareB ? kPanelBytes / 2 : kPanelBytes;
    const u32 skipped = kShareB ? cluster_rank() * kOwnBytes : 0;
    _Pragma("unroll 1") for (int i = 0; i < kPanelsPerSlot; ++i) {
      copy_bytes<kShareB>(ring.slot() + i * kPanelBytes + skipped, ring.full(),
                          panel(sizes, tile, slot * kPanelsPerSlot + i) + skipped, kOwnBytes);
    }
  }

  // Brings slots [first, last) as far as L2. Blocks that need the same ones divide them up.
  DEVICE void prefetch(const Sizes& sizes, const Tile& tile, u32 first, u32 last) const {
    const u32 sharers = least(sizes.row_units, 4u);
    const u32 turn = first_unit() / sizes.column_units;
    if (turn >= sharers || kBand > 1) return;
    _Pragma("unroll 1") for (u32 i = first * kPanelsPerSlot + turn; i < last * kPanelsPerSlot;
                             i += sharers) {
      prefetch_to_l2(panel(sizes, tile, i), kPanelBytes);
    }
  }
};

// Any other B. With its columns adjacent, a panel is made of strips of 64 of them.
struct MappedWeights {
  const TensorMap& map;

  DEVICE void read(const Sizes& sizes, const Tile& tile, const RingB& ring, u32 slot) const {
    const int inner = tile.batch % sizes.inner_batches * sizes.b_moves[0];
    const int outer = tile.batch / sizes.inner_batches * sizes.b_moves[1];
    UNROLL for (int i = 0; i < kPanelsPerSlot; ++i) {
      const u32 to = ring.slot() + i * kPanelBytes;
      const int term = (slot * kPanelsPerSlot + i) * kChunk;
      if constexpr (kTransposedB) {
        UNROLL for (int strip = 0; strip < kColumns / 64; ++strip) {
          copy_box<false>(to + strip * kChunk * 128, ring.full(), map, tile.column + 64 * strip,
                          term, inner, outer);
        }
      } else {
        copy_box<false>(to, ring.full(), map, term, tile.column, inner, outer);
      }
    }
  }

  DEVICE void prefetch(const Sizes&, const Tile&, u32, u32) const {}
};

template <class Weights>
DEVICE void produce_b(const Sizes& sizes, const Weights& weights, RingB ring) {
  if constexpr (!kPackedB) {
    prefetch_map(weights.map);
    grid_wait();
  }
  for (u32 unit = first_unit(); unit < unit_count(sizes); unit += unit_stride()) {
    const Tile tile(sizes, unit);
    const Steps steps(sizes, tile);
    const u32 first = steps.first * kSlotsPerStep;
    const u32 last = steps.last * kSlotsPerStep;
    _Pragma("unroll 1") for (u32 slot = first; slot < last; ++slot, ring.advance()) {
      if (unit == first_unit() && slot == first + ring.depth)
        weights.prefetch(sizes, tile, slot, last);
      ring.claim(kBSlotBytes);
      weights.read(sizes, tile, ring, slot);
    }
    if (sizes.b_stays) return;
  }
  ring.drain();
}

}  // namespace hopper
