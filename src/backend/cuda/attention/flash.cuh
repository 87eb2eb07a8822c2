#pragma once

#include "attention/fetch.cuh"
#include "attention/softmax.cuh"

// Attention on tensor cores, in one pass over the keys with a running softmax.
//
// A block's warps form a grid of RowWarps by KeyWarps. Each has Tiles tiles of 16 queries, and
// takes Keys keys from every stage of the pipeline. Spreading keys over warps shortens the critical
// path when there are too few queries to fill the GPU; the parts are joined at the end, in a fixed
// order. Depth and ValueDepth are the head sizes, rounded up to 16.

template <class T, int Depth, int ValueDepth, Bias kBias, int BiasWidth, bool Aligned, int RowWarps,
          int Tiles, int KeyWarps, int Keys, int Stages>
struct FlashAttention {
  static constexpr int kThreads = 32 * RowWarps * KeyWarps;
  static constexpr int kRows = 16 * Tiles * RowWarps, kStageKeys = Keys * KeyWarps;
  static constexpr bool kHoldsQueries = Depth * Tiles <= 128;
  using Weigher = Softmax<T, kBias, BiasWidth, Keys>;

  // Rows are padded by 8 elements, which puts those of one matrix in different banks.
  struct Operands {
    T q[kRows][Depth + 8];
    T k[Stages][kStageKeys][Depth + 8];
    T v[Stages][kStageKeys][ValueDepth + 8];
  };
  union Shared {
    Operands operands;
    // A row's weighted sums, then its largest score and its total weight.
    float parts[KeyWarps][kRows][ValueDepth + 8];
  };

  const Attention<T>& p;
  Shared& shared;
  Place at{p, kRows};
  int lane = threadIdx.x % 32;
  int warp_row = threadIdx.x / 32 % RowWarps * 16 * Tiles;
  int key_warp = KeyWarps == 1 ? 0 : threadIdx.x / 32 / RowWarps;
  u32 queries[Tiles][Depth / 16][4];
  Weigher softmax[Tiles];
  float sums[Tiles][ValueDepth / 2] = {};

  // Every stage closes one group of copies, even past the end, so that waiting can count them.
  DEVICE void fetch_stage(int stage, int key_end) {
    const int first = stage * kStageKeys;
    if (first < key_end) {
      fetch_tile<kThreads, Depth, Aligned>(shared.operands.k[stage % Stages],
                                           p.k.of(at.batch, at.key_head) + first * p.k.row_stride,
                                           p.k.row_stride, key_end - first, p.depth);
      fetch_tile<kThreads, ValueDepth, Aligned>(
          shared.operands.v[stage % Stages], p.v.of(at.batch, at.key_head) + first * p.v.row_stride,
          p.v.row_stride, key_end - first, p.value_depth);
    }
    close_copy_group();
  }

  DEVICE void load_queries(int d) {
    UNROLL for (int t = 0; t < Tiles; ++t) load_matrices<false>(
        queries[t][d], &shared.operands.q[warp_row + 16 * t + lane % 16][16 * d + lane / 16 * 8]);
  }

  DEVICE void multiply_keys(float (&scores)[Tiles][Keys / 2], int slot) {
    const auto* k = &shared.operands.k[slot][key_warp * Keys + lane / 16 * 8 + lane % 8];
    UNROLL for (int d = 0; d < Depth / 16; ++d) {
      if constexpr (!kHoldsQueries) load_queries(d);
      UNROLL for (int group = 0; group < Keys / 16; ++group) {
        u32 b[4];
        load_matrices<false>(b, &k[16 * group][16 * d + lane / 8 % 2 * 8]);
        UNROLL for (int t = 0; t < Tiles; ++t) LANES(2) {
          multiply_add<T>(&scores[t][8 * group + 4 * l], queries[t][d], b[2 * l], b[2 * l + 1]);
        }
      }
    }
  }

  DEVICE void multiply_values(const float (&scores)[Tiles][Keys / 2], int slot) {
    const auto* v = &shared.operands.v[slot][key_warp * Keys + lane % 16];
    UNROLL for (int group = 0; group < Keys / 16; ++group) {
      u32 weights[Tiles][4];
      LANES(Tiles) softmax[l].weigh(p, scores[l], group, weights[l]);
      UNROLL for (int d = 0; d < ValueDepth / 16; ++d) {
        u32 b[4];
        load_matrices<true>(b, &v[16 * group][16 * d + lane / 16 * 8]);
        UNROLL for (int t = 0; t < Tiles; ++t) LANES(2) {
          multiply_add<T>(&sums[t][8 * d + 4 * l], weights[t], b[2 * l], b[2 * l + 1]);
        }
      }
    }
  }

  DEVICE void consume(int stage) {
    const int first_key = stage * kStageKeys + key_warp * Keys, row = at.first_row + warp_row;
    LANES(Tiles) softmax[l].load_bias(p, at, row + 16 * l, first_key);
    await_copy_groups<Stages - 1>();
    __syncthreads();
    if (kHoldsQueries && stage == 0) LANES(Depth / 16) load_queries(l);
    if (row >= p.queries || first_key >= p.keys_seen(row + 16 * Tiles)) return;

    float scores[Tiles][Keys / 2] = {};
    multiply_keys(scores, stage % Stages);
    UNROLL for (int t = 0; t < Tiles; ++t) {
      float decay[2];
      softmax[t].observe(p, scores[t], row + 16 * t, first_key, decay);
      LANES(ValueDepth / 2) sums[t][l] *= decay[l / 2 % 2];
    }
    multiply_values(scores, stage % Stages);
  }

  DEVICE void share_parts(int t) {
    softmax[t].finish();
    UNROLL for (int r = 0; r < 2; ++r) {
      const int row = warp_row + 16 * t + 8 * r + lane / 4;
      float2* part = reinterpret_cast<float2*>(shared.parts[key_warp][row]);
      LANES(ValueDepth / 8) {
        part[4 * l + lane % 4] = {sums[t][4 * l + 2 * r], sums[t][4 * l + 2 * r + 1]};
      }
      if (lane % 4 == 0) part[ValueDepth / 2] = {softmax[t].largest[r], softmax[t].total[r]};
    }
  }

  DEVICE void join_parts(int row, int column) const {
    float peak = lowest<float>(), sum = 0, values[4] = {};
    LANES(KeyWarps) peak = fmaxf(peak, shared.parts[l][row][ValueDepth]);
    UNROLL for (int w = 0; w < KeyWarps; ++w) {
      const float* part = shared.parts[w][row];
      const float share = KeyWarps == 1 ? 1.0f : Weigher::weight(p, part[ValueDepth], peak);
      const auto piece = load<4>(part + column);
      sum += share * part[ValueDepth + 1];
      LANES(4) values[l] += share * piece[l];
    }
    const float normalizer = p.normalizer(sum);
    LANES(4) values[l] = p.normalized(values[l], normalizer);
    p.watch.note(peak_rank(values));
    T* out = p.out.of(at.batch, at.head) + (at.first_row + row) * p.out.row_stride + column;
    store<4, Aligned ? 4 : 1>(out, pack<T>(values), Aligned ? 4 : p.value_depth - column);
  }

  // Goes through all the keys, and leaves the warps' parts in shared memory.
  DEVICE void sweep() {
    const int key_end = p.keys_seen(at.first_row + kRows);
    fetch_tile<kThreads, Depth, Aligned>(shared.operands.q,
                                         p.q.of(at.batch, at.head) + at.first_row * p.q.row_stride,
                                         p.q.row_stride, p.queries - at.first_row, p.depth);
    LANES(Stages) fetch_stage(l, key_end);
    _Pragma("unroll 1") for (int stage = 0; stage * kStageKeys < key_end; ++stage) {
      consume(stage);
      if ((stage + Stages) * kStageKeys < key_end) __syncthreads();
      fetch_stage(stage + Stages, key_end);
    }
    await_copy_groups<0>();
    __syncthreads();

    LANES(Tiles) share_parts(l);
    __syncthreads();
  }

  DEVICE static void run(const Attention<T>& p) {
    FlashAttention block{p, *dynamic_shared<Shared>()};
    const Place& at = block.at;
    grid_release();
    grid_wait();
    block.sweep();
    constexpr int kPieces = ValueDepth / 4;
    _Pragma("unroll 4") for (u32 i = threadIdx.x; i < kRows * kPieces; i += kThreads) {
      const int row = i / kPieces, column = i % kPieces * 4;
      if (at.first_row + row < p.queries && column < p.value_depth) block.join_parts(row, column);
    }
  }
};
