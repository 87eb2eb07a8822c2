#pragma once

// Any product, in multiply-adds of fp32 or int32. It follows an Epilogue of width 1.

constexpr int kTile = 64;
constexpr int kTileDepth = 16;
constexpr int kTileThreads = 256;
// The threads that share a column in the epilogue, each of which makes a part of its reductions.
constexpr int kPartsPerTile = kTileThreads / kTile;

// Rows come in batches and columns in groups, and no tile straddles two. a(row, column, k) depends
// on the column's group alone, and b(row, column, k) on the row's batch.
template <bool BAlongDepth, class A, class B>
DEVICE void tiled_product(const Epilogue& epilogue, idx batch_rows, idx groups, idx group_columns,
                          idx depth, A a, B b) {
  using T = Epilogue::Accumulator;
  __shared__ T a_tile[kTileDepth][kTile + 1];
  __shared__ T b_tile[kTileDepth][kTile + 1];
  __shared__ T sums[kTile][kTile + 1];

  idx batch = blockIdx.x;
  const idx tile_column = take_digit(batch, (group_columns + kTile - 1) / kTile) * kTile;
  const idx first_column = take_digit(batch, groups) * group_columns + tile_column;
  const idx tile = take_digit(batch, (batch_rows + kTile - 1) / kTile);
  const idx first_row = batch * batch_rows + tile * kTile;
  const int rows = least<idx>(kTile, batch_rows - tile * kTile);
  const int columns = least<idx>(kTile, group_columns - tile_column);
  const int x = threadIdx.x % 16, y = threadIdx.x / 16;
  grid_wait();

  T accumulators[4][4] = {};
  for (idx start = 0; start < depth; start += kTileDepth) {
    T next_a[4], next_b[4];
    const int b_k = BAlongDepth ? x : y, b_column = BAlongDepth ? y : x;
    LANES(4) {
      const int row = y + 16 * l, column = b_column + 16 * l;
      next_a[l] = row < rows && start + x < depth ? a(first_row + row, first_column, start + x) : 0;
      next_b[l] = column < columns && start + b_k < depth
                      ? b(first_row, first_column + column, start + b_k)
                      : 0;
    }
    __syncthreads();
    LANES(4) a_tile[x][y + 16 * l] = next_a[l], b_tile[b_k][b_column + 16 * l] = next_b[l];
    __syncthreads();
    // Summing a slice by itself first keeps the rounding error of a long sum small.
    T slice[4][4] = {};
#pragma unroll 4
    for (int k = 0; k < kTileDepth; ++k) {
      LANES(16) slice[l / 4][l % 4] += a_tile[k][y + l / 4 * 16] * b_tile[k][x + l % 4 * 16];
    }
    LANES(16) accumulators[l / 4][l % 4] = op_add(accumulators[l / 4][l % 4], slice[l / 4][l % 4]);
  }
  LANES(16) sums[y + l / 4 * 16][x + l % 4 * 16] = accumulators[l / 4][l % 4];
  __syncthreads();

  const int part = threadIdx.x / kTile, own = threadIdx.x % kTile;
  if (own >= columns) return;
  const idx column = first_column + own;
  const Epilogue::Constants constants = epilogue.constants(column);
  Moments<float> moments[Epilogue::kReductions + 1];
#pragma unroll 1
  for (int row = part; row < rows; row += kPartsPerTile) {
    const Epilogue::Row at = epilogue.row(first_row + row);
    const T sum[1] = {sums[row][own]};
    const auto results = epilogue.compute(at, column, constants, epilogue.inputs(at, column), sum);
    epilogue.store(at, column, results);
    LANES(Epilogue::kReductions) moments[l].add(results.reduced[l][0]);
  }
  LANES(Epilogue::kReductions) {
    epilogue.write_partial(l, batch, tile * kPartsPerTile + part, column, moments[l]);
  }
}
