#pragma once

#include "mma/readers.cuh"

// Loaders bring one step of an operand to shared memory. start() takes one of `parts` parts, so
// that the copies can be spread among the products, and land() follows the last part.
namespace mma {

using HeldPiece = Pack<Bits, kPieceTerms>;

template <bool Ragged>
DEVICE HeldPiece read(const Piece& piece) {
  const Bits* from = reinterpret_cast<const Bits*>(piece.from);
  if constexpr (Ragged) return load<kPieceTerms>(from, piece.bytes / u32(sizeof(Bits)));
  return piece.bytes > 0 ? load<kPieceTerms>(from) : HeldPiece{};
}

DEVICE void write(u8* to, const HeldPiece& piece) {
  store<kPieceTerms>(reinterpret_cast<Bits*>(to), piece);
}

// Without cp.async, pieces wait in registers while the step before them is multiplied.
template <class Reader>
struct Loader {
  static constexpr int kPasses = (Reader::kPieces + kGroupThreads - 1) / kGroupThreads;
  Reader reader;
  HeldPiece held[kPasses];

  DEVICE Loader(const Sizes& sizes, const Tile& tile, const uint4* from)
      : reader(sizes, tile, from) {}

  static DEVICE bool has(int pass) {
    return (pass + 1) * kGroupThreads <= Reader::kPieces ||
           pass * kGroupThreads + thread_in_group() < Reader::kPieces;
  }

  // A step that is not `live` becomes zeros, which costs less than a branch in the main loop.
  DEVICE void start(u8* panel, u32 step, bool live, int part, int parts) {
    LANES(kPasses) {
      if (l * parts / kPasses != part || !has(l)) continue;
      Piece piece = reader.piece(step, l);
      if (!live) piece.bytes = 0;
      if constexpr (!kAsync) {
        held[l] = read<Reader::kRagged>(piece);
      } else if (Reader::kRagged && piece.bytes % 16 != 0) {
        // cp.async would read the whole piece, whose end may lie past the buffer's.
        write(panel + Reader::place(l), read<Reader::kRagged>(piece));
      } else {
        copy_piece(panel + Reader::place(l), piece.from, piece.bytes);
      }
    }
  }

  DEVICE void land(u8* panel) const {
    LANES(kPasses) if (!kAsync && has(l)) write(panel + Reader::place(l), held[l]);
  }
};

// All that a rectangle of output pixels depends on, once for all taps: a chunk of channels comes
// with the first of its kChunkSteps steps. Columns that are a stride apart go to one plane, where
// they are neighbours, and kPixelPitch puts eight neighbours in different banks.
struct PatchLoader {
  const uint4* image;
  const Sizes& sizes;
  u32 first_piece;
  int left, top;

  DEVICE PatchLoader(const Sizes& sizes, const Tile& tile, const uint4* a)
      : image(a + u64(tile.batch) * sizes.input[1] * sizes.input[0] * kPixelStride),
        sizes(sizes),
        first_piece(tile.first_piece()),
        left(int(tile.origin(sizes).x) * kStrides[0] - kPads[0]),
        top(int(tile.origin(sizes).y) * kStrides[1] - kPads[1]) {}

  DEVICE void start(u8* patch, u32 step, bool live, int part, int) const {
    if (part != 0 || !live || step % kChunkSteps != 0) return;
    const u32 within = threadIdx.x % kChunkPieces;
    const u32 piece = first_piece + step / kChunkSteps * kChunkPieces + within;
    _Pragma("unroll 4") for (u32 pixel = threadIdx.x / kChunkPieces;
                             pixel < kSpanAcross * kSpanDown;
                             pixel += kGroupThreads / kChunkPieces) {
      const u32 across = pixel % kSpanAcross;
      const u32 down = pixel / kSpanAcross;
      const u32 x = left + across;
      const u32 y = top + down;
      const bool real = x < sizes.input[0] && y < sizes.input[1] && piece < kPixelPieces;
      const uint4* from = image + int((y * sizes.input[0] + x) * kPixelStride + piece);
      const u32 in_row = across % kStrides[0] * kPlaneWidth + across / kStrides[0];
      u8* to = patch + down * kPatchPitch + in_row * kPixelPitch + within * 16;
      if constexpr (kAsync) {
        copy_piece(to, from, real ? 16 : 0);
      } else {
        write(to, read<false>({from, real ? 16u : 0u}));
      }
    }
  }

  DEVICE void land(u8*) const {}
};

}  // namespace mma
