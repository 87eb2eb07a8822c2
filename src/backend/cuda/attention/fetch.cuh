#pragma once

#include "matrix/warp_matrix.cuh"

// Starts a block's copy of a tile with Columns columns to shared memory. What lies beyond `rows`
// and `columns` becomes zero. If Aligned, rows start and end at multiples of 16 bytes.
template <int Threads, int Columns, bool Aligned, class T, int Rows, int Pitch>
DEVICE void fetch_tile(T (&tile)[Rows][Pitch], const T* from, i64 stride, int rows, int columns) {
  constexpr int kWidth = 16 / sizeof(T), kPieces = Columns / kWidth;
  UNROLL for (int pass = 0; pass * Threads < Rows * kPieces; ++pass) {
    const u32 i = pass * Threads + threadIdx.x;
    if (Rows * kPieces % Threads != 0 && i >= Rows * kPieces) break;
    const int row = i / kPieces, column = i % kPieces * kWidth;
    const bool valid = row < rows && column < columns;
    const T* source = valid ? from + row * stride + column : from;
    if constexpr (Aligned) {
      copy_async(&tile[row][column], source, valid);
    } else {
      store<kWidth>(&tile[row][column], load<kWidth, 1>(source, valid ? columns - column : 0));
    }
  }
}
