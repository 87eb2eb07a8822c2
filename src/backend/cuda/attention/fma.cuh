#pragma once

#include "attention/fetch.cuh"
#include "attention/problem.cuh"

// Attention of fp32 by multiply-adds, for static head sizes and rows that are aligned to 16 bytes.
//
// Each of four warps has 4 * R queries, and meets 64 keys at a time. Lane 8 g + x has the rows
// g + 4 r, the keys x + 8 j, and the value columns from 4 x on in each group of 32. So a load of 16
// bytes from shared memory feeds at least 16 multiply-adds. The values arrive during the product
// with the keys, and the next keys during the product with the values.

template <int Depth, int ValueDepth, int R>
struct FmaAttention {
  static constexpr int kThreads = 128, kRows = 16 * R, kKeys = 64, kGroups = ValueDepth / 32;
  // An odd number of vectors puts neighbouring rows in different banks.
  static constexpr int kPitch = (Depth / 4 | 1) * 4;

  struct Shared {
    float q[kRows][kPitch];
    float k[kKeys][kPitch];
    float v[kKeys][ValueDepth];
    float weights[kRows][kKeys + 8];
  };

  const Attention<float>& p;
  Shared& shared;
  Place at{p, kRows};
  int x = threadIdx.x % 8, own_row = threadIdx.x / 32 * 4 * R + threadIdx.x % 32 / 8;
  float largest[R], total[R] = {}, sums[R][kGroups][4] = {};

  template <int Columns, class Tile>
  DEVICE void fetch_keys(Tile& tile, const Heads<const float>& from, int first, int columns) const {
    fetch_tile<kThreads, Columns, true>(tile,
                                        from.of(at.batch, at.key_head) + first * from.row_stride,
                                        from.row_stride, p.keys - first, columns);
    close_copy_group();
  }

  DEVICE static void await_copies() {
    await_copy_groups<0>();
    __syncthreads();
  }

  DEVICE void multiply_keys(float (&scores)[R][8]) const {
    _Pragma("unroll 2") for (int d = 0; d < Depth; d += 4) {
      Pack<float, 4> queries[R];
      LANES(R) queries[l] = load<4>(&shared.q[own_row + 4 * l][d]);
      UNROLL for (int j = 0; j < 8; ++j) {
        const auto key = load<4>(&shared.k[x + 8 * j][d]);
        LANES(4) UNROLL for (int r = 0; r < R; ++r) {
          scores[r][j] = fmaf(queries[r][l], key[l], scores[r][j]);
        }
      }
    }
  }

  DEVICE void weigh(float (&scores)[8], int r, int first_key) {
    const int row = least(at.first_row + own_row + 4 * r, p.queries - 1);
    const float* bias = p.bias_of(at.batch, at.head) + row * p.bias.row_stride;
    float peak = largest[r];
    LANES(8) {
      const int key = first_key + x + 8 * l;
      const bool seen = key < p.keys_seen(row + 1);
      const float offset = seen && p.bias.data != nullptr ? bias[key * p.bias_key_stride] : 0.0f;
      scores[l] = seen ? p.biased(scores[l], offset) : lowest<float>();
      peak = fmaxf(peak, scores[l]);
    }
    LANES(3) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, 1 << l));
    const float decay = expf(largest[r] - reference_score(peak));
    largest[r] = peak;
    total[r] *= decay;
    UNROLL for (int c = 0; c < kGroups; ++c) LANES(4) sums[r][c][l] *= decay;
    LANES(8) {
      scores[l] = expf(scores[l] - reference_score(peak));
      total[r] += scores[l];
    }
  }

  DEVICE void multiply_values() {
    _Pragma("unroll 2") for (int key = 0; key < kKeys; key += 4) {
      Pack<float, 4> weights[R];
      LANES(R) weights[l] = load<4>(&shared.weights[own_row + 4 * l][key]);
      UNROLL for (int j = 0; j < 4; ++j) UNROLL for (int c = 0; c < kGroups; ++c) {
        const auto values = load<4>(&shared.v[key + j][32 * c + 4 * x]);
        UNROLL for (int r = 0; r < R; ++r) LANES(4) {
          sums[r][c][l] = fmaf(weights[r][j], values[l], sums[r][c][l]);
        }
      }
    }
  }

  DEVICE void write(int r) {
    LANES(3) total[r] += __shfl_xor_sync(~0u, total[r], 1 << l);
    const int row = at.first_row + own_row + 4 * r;
    const float normalizer = p.normalizer(total[r]);
    float* out = p.out.of(at.batch, at.head) + row * p.out.row_stride + 4 * x;
    UNROLL for (int c = 0; c < kGroups; ++c) {
      LANES(4) sums[r][c][l] = p.normalized(sums[r][c][l], normalizer);
      if (row < p.queries && 32 * c + 4 * x < p.value_depth)
        store<4>(out + 32 * c, pack<float>(sums[r][c]));
    }
  }

  DEVICE void sweep() {
    const int key_end = p.keys_seen(at.first_row + kRows);
    if (key_end == 0) return;
    fetch_tile<kThreads, Depth, true>(shared.q,
                                      p.q.of(at.batch, at.head) + at.first_row * p.q.row_stride,
                                      p.q.row_stride, p.queries - at.first_row, Depth);
    fetch_keys<Depth>(shared.k, p.k, 0, Depth);
    _Pragma("unroll 1") for (int key = 0; key < key_end; key += kKeys) {
      await_copies();
      fetch_keys<ValueDepth>(shared.v, p.v, key, p.value_depth);
      float scores[R][8] = {};
      multiply_keys(scores);
      UNROLL for (int r = 0; r < R; ++r) weigh(scores[r], r, key);
      UNROLL for (int r = 0; r < R; ++r) LANES(8) {
        shared.weights[own_row + 4 * r][x + 8 * l] = scores[r][l];
      }
      await_copies();
      if (key + kKeys < key_end) fetch_keys<Depth>(shared.k, p.k, key + kKeys, Depth);
      multiply_values();
    }
  }

  DEVICE static void run(const Attention<float>& p) {
    FmaAttention block{p, *dynamic_shared<Shared>()};
    LANES(R) block.largest[l] = lowest<float>();
    grid_release();
    grid_wait();
    block.sweep();
    UNROLL for (int r = 0; r < R; ++r) block.write(r);
  }
};
