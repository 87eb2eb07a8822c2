#pragma once

#include "attention/problem.cuh"

// Attention with all arithmetic in fp32, for any type, alignment and head size.
//
// 16 x 16 threads hold a tile of 16 * R queries by 64 keys, and the same queries by 64 * C value
// columns. Further value columns go to further blocks, which work out the scores again.

template <class T, int R, int C>
struct PlainAttention {
  static constexpr int kRows = 16 * R, kKeys = 64, kDepth = 32, kColumns = 64;
  static constexpr int kThreads = 256;

  // The padding keeps the rows that a warp reads in different banks.
  struct Factors {
    float q[kRows][kDepth + 4];
    float k[kKeys][kDepth + 4];
  };
  struct Shared {
    float weights[kRows][kKeys + 4];
    union {
      Factors factors;
      float v[kKeys][kColumns + 4];
    };
  };

  const Attention<T>& p;
  Shared& shared;
  Place at{p, kRows};
  int x = threadIdx.x % 16, y = threadIdx.x / 16;
  float largest[R], total[R] = {}, sums[R][C][4] = {};

  template <int Rows, int Pitch>
  DEVICE static void fetch(float (&tile)[Rows][Pitch], const T* from, i64 stride, int rows,
                           int columns) {
    constexpr int kWidth = Pitch - 4;
    UNROLL for (int pass = 0; pass < Rows * kWidth / kThreads; ++pass) {
      const int i = pass * kThreads + threadIdx.x, row = i / kWidth, column = i % kWidth;
      tile[row][column] =
          row < rows && column < columns ? widen(from[row * stride + column]) : 0.0f;
    }
  }

  // Thread (x, y) has the rows y + 16 r and the keys x + 16 j.
  DEVICE void multiply_keys(float (&scores)[R][4], int first_key) {
    const T* q = p.q.of(at.batch, at.head) + at.first_row * p.q.row_stride;
    const T* k = p.k.of(at.batch, at.key_head) + first_key * p.k.row_stride;
    for (int first = 0; first < p.depth; first += kDepth) {
      __syncthreads();
      fetch(shared.factors.q, q + first, p.q.row_stride, p.queries - at.first_row, p.depth - first);
      fetch(shared.factors.k, k + first, p.k.row_stride, p.keys - first_key, p.depth - first);
      __syncthreads();
      UNROLL for (int d = 0; d < kDepth; d += 4) {
        UNROLL for (int r = 0; r < R; ++r) {
          const auto a = load<4>(&shared.factors.q[y + 16 * r][d]);
          UNROLL for (int j = 0; j < 4; ++j) {
            const auto b = load<4>(&shared.factors.k[x + 16 * j][d]);
            LANES(4) scores[r][j] = fmaf(a[l], b[l], scores[r][j]);
          }
        }
      }
    }
  }

  DEVICE void weigh(float (&scores)[4], int r, int first_key) {
    const int row = least(at.first_row + y + 16 * r, p.queries - 1);
    float peak = largest[r];
    LANES(4) {
      const int key = first_key + x + 16 * l;
      const bool seen = key < p.keys_seen(row + 1);
      const float* bias = p.bias_of(at.batch, at.head) + row * p.bias.row_stride;
      const float offset = seen && p.bias.data != nullptr ? bias[key * p.bias_key_stride] : 0.0f;
      scores[l] = seen ? p.biased(scores[l], offset) : lowest<float>();
      peak = fmaxf(peak, scores[l]);
    }
    LANES(4) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, 1 << l));
    const float decay = expf(largest[r] - reference_score(peak));
    largest[r] = peak;
    total[r] *= decay;
    UNROLL for (int c = 0; c < C; ++c) LANES(4) sums[r][c][l] *= decay;
    LANES(4) {
      const float weight = expf(scores[l] - reference_score(peak));
      total[r] += weight;
      shared.weights[y + 16 * r][x + 16 * l] = weight;
    }
  }

  // Thread (x, y) has the columns from 4 x on in each group of 64.
  DEVICE void multiply_values(int first_key) {
    const T* v = p.v.of(at.batch, at.key_head) + first_key * p.v.row_stride;
    UNROLL for (int c = 0; c < C; ++c) {
      const int first = (blockIdx.y * C + c) * kColumns;
      __syncthreads();
      fetch(shared.v, v + first, p.v.row_stride, p.keys - first_key, p.value_depth - first);
      __syncthreads();
      _Pragma("unroll 4") for (int key = 0; key < kKeys; key += 4) {
        UNROLL for (int r = 0; r < R; ++r) {
          const auto weights = load<4>(&shared.weights[y + 16 * r][key]);
          UNROLL for (int j = 0; j < 4; ++j) {
            const auto values = load<4>(&shared.v[key + j][4 * x]);
            LANES(4) sums[r][c][l] = fmaf(weights[j], values[l], sums[r][c][l]);
          }
        }
      }
    }
    __syncthreads();
  }

  DEVICE void write(int r) {
    LANES(4) total[r] += __shfl_xor_sync(~0u, total[r], 1 << l);
    const int row = at.first_row + y + 16 * r;
    if (row >= p.queries) return;
    const float normalizer = p.normalizer(total[r]);
    T* out = p.out.of(at.batch, at.head) + row * p.out.row_stride;
    UNROLL for (int c = 0; c < C; ++c) LANES(4) {
      const int column = (blockIdx.y * C + c) * kColumns + 4 * x + l;
      if (column < p.value_depth) out[column] = convert<T>(p.normalized(sums[r][c][l], normalizer));
    }
  }

  DEVICE static void run(const Attention<T>& p) {
    __shared__ alignas(16) Shared shared;
    PlainAttention block{p, shared};
    LANES(R) block.largest[l] = lowest<float>();
    grid_release();
    grid_wait();
    for (int key = 0; key < p.keys_seen(block.at.first_row + kRows); key += kKeys) {
      float scores[R][4] = {};
      block.multiply_keys(scores, key);
      UNROLL for (int r = 0; r < R; ++r) block.weigh(scores[r], r, key);
      block.multiply_values(key);
    }
    UNROLL for (int r = 0; r < R; ++r) block.write(r);
  }
};
