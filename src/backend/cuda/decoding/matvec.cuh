#pragma once

#include "decoding/weight_copy.cuh"

// Multiplies up to 8 rows by one or two matrices of weights. The source first defines T and idx.
//
// A block has Columns columns of each matrix. It asks for their weights before it waits for
// the kernels ahead of it, so they come from memory while those kernels still run. The weights are
// the tensor cores' large operand and the rows their small one. The warps share the depth, and
// their sums are added in order.

template <int Products, int AllColumns, int Depth, int Columns, int Batch>
struct Matvec {
  static constexpr int kThreads = 256, kWarps = kThreads / 32;
  // Four lanes read a chunk of 32 terms. An odd number of them puts two columns in different banks.
  static constexpr int kChunks = (Depth + 31) / 32, kPitch = (kChunks | 1) * 32;
  static constexpr int kHeld = Products * Columns, kTiles = (kHeld + 7) / 8;
  // In a turn, each warp takes a chunk.
  static constexpr int kTurn = 32 * kWarps, kTurns = (Depth + kTurn - 1) / kTurn;

  // The rows [rows][Depth] follow it, and then the warps' sums [rows][kHeld][kWarps].
  struct Shared {
    char for_merge_row[480];
    u64 barriers[4];
    alignas(16) T weights[kHeld][kPitch];
  };

  int rows;
  Shared& shared = *held_dynamic_shared<Shared>();
  T* x = reinterpret_cast<T*>(&shared + 1);
  float* parts = reinterpret_cast<float*>(x + rows * Depth);
  u32 g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, term = threadIdx.x / 32 * 32 + 8 * t;
  int first_column = blockIdx.x * Columns;
  int columns = least(Columns, AllColumns - first_column);
  WeightCopy<Depth, Batch> copy{shared.barriers};

  // In the place of grid_wait(). A pitch is the distance between a matrix's columns.
  DEVICE void fetch_weights(const T* first, i64 first_pitch, const T* second, i64 second_pitch) {
    copy.copy_and_wait(Products * columns, [&](int k) -> ColumnEnds {
      if (k < columns) return {shared.weights[k], first + (first_column + k) * first_pitch};
      k -= columns;
      return {shared.weights[kHeld - Columns + k], second + (first_column + k) * second_pitch};
    });
  }

  DEVICE void fetch_rows(const T* a, i64 pitch) const {
    T* to = x + 8 * threadIdx.x;
    a += 8 * threadIdx.x;
    int row = 0;
    _Pragma("unroll 1") do {
      UNROLL for (int first = 0; first < Depth; first += 8 * kThreads) {
        if (first + 8 * threadIdx.x < Depth) copy_async(to + first, a + first, true);
      }
      to += Depth, a += pitch;
    }
    while (++row < rows);
    close_copy_group();
  }

  // For rows that the block has computed itself, which other kernels may want too.
  DEVICE void publish_rows(T* a) const {
    for (int i = 8 * threadIdx.x; blockIdx.x == 0 && i < rows * Depth; i += 8 * kThreads)
      store<8>(a + i, load<8>(x + i));
  }

  // Of the weights, lane 4 g + t has piece t of a chunk of column g: four words, which mma takes as
  // they lie if the even ones stand for its row g and the odd ones for row g + 8. To match, a row
  // of `x` is two of mma's columns, its even words and its odd ones. So a tile is 8 columns by 4
  // rows, of which the lane gets column g and row t.
  DEVICE void multiply_rows(int first_row) const {
    // With few tiles, further sets of sums keep the tensor core from waiting for itself.
    constexpr int kSets = kTiles == 1 ? 4 : kTiles == 2 ? 2 : 1, kTogether = 4;
    const u32* words =
        reinterpret_cast<const u32*>(x + least<int>(first_row + g / 2, rows - 1) * Depth + term) +
        g % 2;
    const auto word = [&](int turn, int k) { return has(turn) ? words[turn * kTurn / 2 + k] : 0; };
    float* own = parts + ((first_row + t) * kHeld + g) * kWarps + threadIdx.x / 32;
    float totals[kTiles];
    UNROLL for (int tile = 0; tile < kTiles; ++tile) {
      const T* column = shared.weights[0] + term + g * kPitch + 8 * tile * kPitch;
      if (8 * tile + 8 > kHeld) column = shared.weights[least<int>(8 * tile + g, kHeld - 1)] + term;
      float sums[kSets][4] = {};
      LANES(kTurns) {
        const Pack<T, 8> piece = has(l) ? load<8>(column + l * kTurn) : Pack<T, 8>{};
        const u32 a[4] = {piece.words[0], piece.words[1], piece.words[2], piece.words[3]};
        multiply_add<T>(sums[l % kSets], a, word(l, 0), word(l, 2));
      }
      totals[tile] = sums[0][0] + sums[0][3];
      LANES(kSets - 1) totals[tile] += sums[l + 1][0] + sums[l + 1][3];
      // A store holds back the loads after it. Without any, there would be too few registers.
      if (tile % kTogether != kTogether - 1 && tile != kTiles - 1) continue;
      UNROLL for (int done = tile - tile % kTogether; done <= tile; ++done) {
        const bool exists = first_row + t < rows && (8 * done + 8 <= kHeld || 8 * done + g < kHeld);
        if (exists) own[8 * done * kWarps] = totals[done];
      }
    }
  }

  DEVICE bool has(int turn) const {
    return (turn + 1) * kTurn <= Depth || term < Depth - turn * kTurn;
  }

  DEVICE void multiply() const {
    int first_row = 0;
    _Pragma("unroll 1") do multiply_rows(first_row);
    while ((first_row += 4) < rows);
  }

  DEVICE void await_operands() const {
    await_copy_groups<0>();
    copy.finish();
    __syncthreads();
  }

  // One thread's results of one product: a column, in every kRowStep-th row. Both products give a
  // thread the same points, so the second can read what the first has stored.
  template <class Epilogue>
  struct Output {
    static constexpr int kRowStep = kThreads / Columns;
    const Matvec& block;
    const Epilogue& epilogue;
    int own = threadIdx.x % Columns, first_row = threadIdx.x / Columns;
    bool exists = own < block.columns && first_row < least(kRowStep, block.rows);
    idx column = block.first_column + least(own, block.columns - 1);
    typename Epilogue::Constants constants = epilogue.constants(column);
    typename Epilogue::Inputs inputs;

    DEVICE void fetch_inputs(int row) { inputs = epilogue.inputs(epilogue.row(row), column); }
    DEVICE void fetch_first_inputs() {
      if (exists) fetch_inputs(first_row);
    }

    DEVICE typename Epilogue::Results store_row(int product, int row) const {
      const typename Epilogue::Row at = epilogue.row(row);
      const float* parts = block.parts + (row * kHeld + product * Columns + own) * kWarps;
      const auto low = load<4>(parts), high = load<4>(parts + 4);
      const float sum[1] = {((low[0] + low[1]) + (low[2] + low[3])) +
                            ((high[0] + high[1]) + (high[2] + high[3]))};
      const auto results = epilogue.compute(at, column, constants, inputs, sum);
      epilogue.store(at, column, results);
      return results;
    }

    // For the first product. `then` takes each row and its results.
    template <class Then>
    DEVICE void store(Then then) {
      _Pragma("unroll 1") for (int row = first_row; exists && row < block.rows; row += kRowStep) {
        if (kRowStep < 8 && row != first_row) fetch_inputs(row);
        then(row, store_row(0, row));
      }
    }
  };
};
