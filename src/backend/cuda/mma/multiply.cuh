#pragma once

#include "mma/tiles.cuh"

// A slice is the part of a step that a warp holds in registers at a time. Both kinds leave their
// sums as tensor cores do: lane 4 g + t has rows g and g + 8 of each block, and columns 2 t and
// 2 t + 1 of every eight.
namespace mma {

// Where one step's operands are. `row` and `column` count from the warp's first. They and `half`,
// which is 1 for the piece after an even one, may differ between lanes; the rest is known when
// compiling, and so becomes part of an instruction.
struct Stage {
  const u8* a_panel;
  const u8* b_panel;
  u32 first_piece;  // Among those of a patch's chunk.

  DEVICE Stage(const Memory& memory, u32 slot, u32 step)
      : a_panel(kPatch ? memory.patch(step / kChunkSteps) : memory.a(slot)),
        b_panel(memory.b(slot)),
        first_piece(step % kChunkSteps * kStepPieces) {}

  static DEVICE u32 pixel_offset(u32 row) {
    return row / kPatchWidth * kFold * kStrides[1] * kPatchPitch + row % kPatchWidth * kPixelPitch;
  }

  // Of row `row` + 8 `line`.
  DEVICE const u8* a(u32 row, int line, int piece, u32 half) const {
    row += warp_in_team() * kWarpRows;
    if constexpr (kPatch) {
      const u32 tap = kChunkPieces == 1 ? kPieceOffsets[first_piece + piece + half]
                                        : kPieceOffsets[first_piece + piece] + 16 * half;
      return a_panel + (pixel_offset(row) + tap) + pixel_offset(8 * line);
    } else {
      return a_panel + (swizzled(row, half) ^ 16 * piece) + 8 * line * kRowBytes;
    }
  }

  // Of column `column` + 8 `eight`.
  DEVICE const u8* b(u32 column, int eight, int piece, u32 half) const {
    column += own_team() * kColumns;
    return b_panel + (swizzled(column, half) ^ 16 * piece) + 8 * eight * kRowBytes;
  }

  DEVICE const Element* transposed_b(u32 term, u32 column) const {
    return reinterpret_cast<const Element*>(b_panel + term * kTransposedPitch) +
           own_team() * kColumns + column;
  }
};

// 32 bytes of the sum, for tensor cores. ldmatrix moves rows of 16 bytes, whatever they hold, to
// just where each type's instruction wants them.
struct TensorSlice {
  static constexpr int kPieces = 2;
  u32 a[kBlocks][4];
  u32 b[kColumns / 16][4];

  DEVICE void load(const Stage& stage, int slice) {
    const u32 lane = threadIdx.x % 32;
    LANES(kBlocks) load_matrices<false>(a[l], stage.a(lane % 16, 2 * l, 2 * slice, lane / 16));
    UNROLL for (int pair = 0; pair < kColumns / 16; ++pair) {
      if constexpr (!kTransposedB) {
        load_matrices<false>(b[pair],
                             stage.b(lane / 16 * 8 + lane % 8, 2 * pair, 2 * slice, lane / 8 % 2));
      } else if constexpr (sizeof(Element) == 2) {
        load_matrices<true>(b[pair],
                            stage.transposed_b(16 * slice + lane % 16, 16 * pair + lane / 16 * 8));
      } else {
        LANES(4) {
          b[pair][l] = *reinterpret_cast<const u32*>(stage.transposed_b(
              8 * slice + l % 2 * 4 + lane % 4, 16 * pair + l / 2 * 8 + lane / 4));
        }
      }
    }
  }

  // Rows go down and up in turn, so that each product shares an operand with the one before.
  template <class T = Element>  // So that it need not compile for a type that takes the other
                                // slice.
  DEVICE void add_to(Accumulators& sums) {
    if constexpr (kFloat<T>) {
      LANES(4 * kBlocks) a[l / 4][l % 4] = round_to_tf32(a[l / 4][l % 4]);
      LANES(kColumns / 4) b[l / 4][l % 4] = round_to_tf32(b[l / 4][l % 4]);
    }
    UNROLL for (int eight = 0; eight < kColumns / 8; ++eight) LANES(kBlocks) {
      const int block = eight % 2 ? kBlocks - 1 - l : l;
      const u32* right = b[eight / 2] + eight % 2 * 2;
      multiply<T>(sums[block] + 4 * eight, a[block], right[0], right[1]);
    }
  }

  template <class T, class S>
  static DEVICE void multiply(S* c, const u32 (&left)[4], u32 low, u32 high) {
    if constexpr (kHalf<T>) {
      multiply_add<T>(c, left, low, high);
    } else if constexpr (kFloat<T>) {
      multiply_tf32(c, left, low, high);
    } else if constexpr (!kFloat<S>) {
      multiply_bytes(c, left, low, high);
    } else {
      // Tensor cores keep too few bits of a sum of fp8 products to be left with a long one.
      float part[4] = {};
      multiply_bytes(part, left, low, high);
      LANES(4) c[l] += part[l];
    }
  }
};

// 16 bytes of the sum, for fp32 arithmetic.
struct ScalarSlice {
  static constexpr int kPieces = 1;
  using Terms = Pack<Element, kPieceTerms>;
  Terms a[kLines];
  Terms b[kColumns / 8][2];
  Pack<Element, 2> transposed_b[kPieceTerms][kColumns / 8];

  static DEVICE Terms terms_at(const u8* piece) {
    return ::load<kPieceTerms>(reinterpret_cast<const Element*>(piece));
  }

  DEVICE void load(const Stage& stage, int slice) {
    const u32 column = threadIdx.x % 4 * 2;
    LANES(kLines) a[l] = terms_at(stage.a(threadIdx.x % 32 / 4, l, slice, 0));
    UNROLL for (int eight = 0; eight < kColumns / 8; ++eight) {
      if constexpr (kTransposedB) {
        LANES(kPieceTerms) {
          transposed_b[l][eight] =
              ::load<2>(stage.transposed_b(kPieceTerms * slice + l, 8 * eight + column));
        }
      } else {
        LANES(2) b[eight][l] = terms_at(stage.b(column + l, eight, slice, 0));
      }
    }
  }

  DEVICE void add_to(Accumulators& sums) const {
    UNROLL for (int k = 0; k < kPieceTerms; ++k) {
      UNROLL for (int line = 0; line < kLines; ++line) LANES(kColumns / 4) {
        const auto right = kTransposedB ? transposed_b[k][l / 2][l % 2] : b[l / 2][l % 2][k];
        sums[line / 2][l / 2 * 4 + line % 2 * 2 + l % 2] += a[line][k] * right;
      }
    }
  }
};

}  // namespace mma
