#pragma once

#include "attention/problem.cuh"
#include "attention/warp_matrix.cuh"

// Attention on tensor cores, in one pass over the keys with a running softmax.
//
// A block's warps form a grid of RowWarps by KeyWarps. Each has Tiles tiles of 16 queries, and
// takes Keys keys from every stage of the pipeline. Spreading keys over warps shortens the critical
// path when there are too few queries to fill the GPU; the parts are joined at the end, in a fixed
// order. Depth and ValueDepth are the head sizes, rounded up to 16.

enum class Bias { None, ByKey, ByQueryAndKey };

template <class T, int Depth, int ValueDepth, Bias kBias, bool Aligned, int RowWarps, int Tiles,
          int KeyWarps, int Keys, int Stages>
struct FlashAttention {
  static constexpr int kThreads = 32 * RowWarps * KeyWarps;
  static constexpr int kRows = 16 * Tiles * RowWarps, kStageKeys = Keys * KeyWarps;
  static constexpr int kBiasRows = kBias == Bias::ByQueryAndKey ? 2 * Tiles : 1;
  static constexpr bool kHoldsQueries = Depth * Tiles <= 128;
  static constexpr float kLog2E = 1.44269504088896340736f;

  // Rows are padded by 8 elements, which puts those of one matrix in different banks.
  union Shared {
    struct {
      T q[kRows][Depth + 8];
      T k[Stages][kStageKeys][Depth + 8];
      T v[Stages][kStageKeys][ValueDepth + 8];
    };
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
  // Each lane has two rows of every tile.
  float largest[2 * Tiles], total[2 * Tiles] = {}, sums[Tiles][ValueDepth / 8][4] = {};

  // A positive scale keeps the order of the scores, so with no bias it can wait for the exponent.
  DEVICE bool scales_late() const { return kBias == Bias::None && p.scale > 0; }

  // The difference comes first: the lowest float, as masks have it, would overflow if scaled.
  DEVICE float weight(float score, float reference) const {
    return quick_exp2((score - reference) * (scales_late() ? p.scale * kLog2E : kLog2E));
  }

  DEVICE int row_of(int r) const { return warp_row + 8 * r + lane / 4; }

  // What lies beyond `rows` and `columns` becomes zero.
  template <int Rows, int Pitch>
  DEVICE static void fetch(T (&tile)[Rows][Pitch], const T* from, i64 stride, int rows,
                           int columns) {
    constexpr int kPieces = Pitch / 8 - 1;
    UNROLL for (int pass = 0; pass * kThreads < Rows * kPieces; ++pass) {
      const u32 i = pass * kThreads + threadIdx.x;
      if (Rows * kPieces % kThreads != 0 && i >= Rows * kPieces) break;
      const int row = i / kPieces, column = i % kPieces * 8;
      const bool valid = row < rows && column < columns;
      const T* source = valid ? from + row * stride + column : from;
      if constexpr (Aligned) {
        copy_async(&tile[row][column], source, valid);
      } else {
        store<8>(&tile[row][column], load<8, 1>(source, valid ? columns - column : 0));
      }
    }
  }

  // Every stage closes one group of copies, even past the end, so that waiting can count them.
  DEVICE void fetch_stage(int stage, int key_end) {
    const int first = stage * kStageKeys;
    if (first < key_end) {
      fetch(shared.k[stage % Stages], p.k.of(at.batch, at.key_head) + first * p.k.row_stride,
            p.k.row_stride, key_end - first, p.depth);
      fetch(shared.v[stage % Stages], p.v.of(at.batch, at.key_head) + first * p.v.row_stride,
            p.v.row_stride, key_end - first, p.value_depth);
    }
    close_copy_group();
  }

  DEVICE void load_queries(int d) {
    UNROLL for (int t = 0; t < Tiles; ++t) load_matrices<false>(
        queries[t][d], &shared.q[warp_row + 16 * t + lane % 16][16 * d + lane / 16 * 8]);
  }

  DEVICE void load_bias(float (&bias)[kBiasRows][Keys / 4], int first_key) const {
    UNROLL for (int r = 0; r < kBiasRows; ++r) {
      const int row = least(at.first_row + row_of(r), p.queries - 1);
      const float* from = p.bias.of(at.batch, at.head) + row * p.bias.row_stride;
      LANES(Keys / 4) {
        const int key = first_key + l / 2 * 8 + lane % 4 * 2 + l % 2;
        bias[r][l] = kBias != Bias::None && key < p.keys ? from[key * p.bias_key_stride] : 0.0f;
      }
    }
  }

  // Here and below, groups of 16 keys from `keys` on are skipped.
  DEVICE void multiply_keys(float (&scores)[Tiles][Keys / 8][4], int slot, int keys) {
    const auto* k = &shared.k[slot][key_warp * Keys + lane / 16 * 8 + lane % 8];
    UNROLL for (int d = 0; d < Depth / 16; ++d) {
      if constexpr (!kHoldsQueries) load_queries(d);
      UNROLL for (int group = 0; group < Keys / 16; ++group) {
        if (16 * group >= keys) break;
        u32 b[4];
        load_matrices<false>(b, &k[16 * group][16 * d + lane / 8 % 2 * 8]);
        UNROLL for (int t = 0; t < Tiles; ++t) LANES(2) {
          multiply_add<T>(scores[t][2 * group + l], queries[t][d], b[2 * l], b[2 * l + 1]);
        }
      }
    }
  }

  // Turns one row's scores into weights.
  template <bool Edge>
  DEVICE void weigh(float (&scores)[Keys / 8][4], const float (&bias)[Keys / 4], int r,
                    int first_key) {
    const int seen = p.keys_seen(at.first_row + row_of(r) + 1) - first_key - lane % 4 * 2;
    float peak = largest[r];
    LANES(Keys / 4) {
      float& score = scores[l / 2][r % 2 * 2 + l % 2];
      if (!scales_late()) score = fmaf(score, p.scale, bias[l]);
      if (Edge && l / 2 * 8 + l % 2 >= seen) score = lowest<float>();
      peak = fmaxf(peak, score);
    }
    LANES(2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, 1 << l));
    const float reference = reference_score(peak), decay = weight(largest[r], reference);
    largest[r] = peak;
    total[r] *= decay;
    LANES(ValueDepth / 4) sums[r / 2][l / 2][r % 2 * 2 + l % 2] *= decay;
    LANES(Keys / 4) {
      float& score = scores[l / 2][r % 2 * 2 + l % 2];
      score = weight(score, reference);
      total[r] += score;
    }
  }

  // The layout of two neighbouring results is that of one left operand.
  DEVICE void multiply_values(const float (&weights)[Tiles][Keys / 8][4], int slot, int keys) {
    const auto* v = &shared.v[slot][key_warp * Keys + lane % 16];
    UNROLL for (int group = 0; group < Keys / 16; ++group) {
      if (16 * group >= keys) break;
      u32 a[Tiles][4];
      UNROLL for (int t = 0; t < Tiles; ++t) LANES(4) {
        const float* pair = &weights[t][2 * group + l / 2][l % 2 * 2];
        a[t][l] = round_pair<T>(pair[0], pair[1]);
      }
      UNROLL for (int d = 0; d < ValueDepth / 16; ++d) {
        u32 b[4];
        load_matrices<true>(b, &v[16 * group][16 * d + lane / 16 * 8]);
        UNROLL for (int t = 0; t < Tiles; ++t) LANES(2) {
          multiply_add<T>(sums[t][2 * d + l], a[t], b[2 * l], b[2 * l + 1]);
        }
      }
    }
  }

  template <bool Edge>
  DEVICE void attend(const float (&bias)[kBiasRows][Keys / 4], int slot, int first_key, int keys) {
    float scores[Tiles][Keys / 8][4] = {};
    multiply_keys(scores, slot, keys);
    UNROLL for (int r = 0; r < 2 * Tiles; ++r) {
      weigh<Edge>(scores[r / 2], bias[r % kBiasRows], r, first_key);
    }
    multiply_values(scores, slot, keys);
  }

  DEVICE void consume(int stage) {
    const int first_key = stage * kStageKeys + key_warp * Keys, row = at.first_row + warp_row;
    float bias[kBiasRows][Keys / 4];
    load_bias(bias, first_key);
    await_copy_groups<Stages - 1>();
    __syncthreads();
    if (kHoldsQueries && stage == 0) LANES(Depth / 16) load_queries(l);

    const int keys = p.keys_seen(row + 16 * Tiles) - first_key;
    if (row >= p.queries || keys <= 0) return;
    if (first_key + Keys <= p.keys_seen(row + 1)) {
      attend<false>(bias, stage % Stages, first_key, Keys);
    } else {
      attend<true>(bias, stage % Stages, first_key, keys);
    }
  }

  DEVICE void share_parts() {
    UNROLL for (int r = 0; r < 2 * Tiles; ++r) {
      LANES(2) total[r] += __shfl_xor_sync(~0u, total[r], 1 << l);
      float2* part = reinterpret_cast<float2*>(shared.parts[key_warp][row_of(r)]);
      LANES(ValueDepth / 8) {
        part[4 * l + lane % 4] = {sums[r / 2][l][r % 2 * 2], sums[r / 2][l][r % 2 * 2 + 1]};
      }
      if (lane % 4 == 0) part[ValueDepth / 2] = {largest[r], total[r]};
    }
  }

  DEVICE void join_parts(int row, int column) const {
    float peak = lowest<float>(), sum = 0, values[4] = {};
    LANES(KeyWarps) peak = fmaxf(peak, shared.parts[l][row][ValueDepth]);
    UNROLL for (int w = 0; w < KeyWarps; ++w) {
      const float* part = shared.parts[w][row];
      const float share = KeyWarps == 1 ? 1.0f : weight(part[ValueDepth], reference_score(peak));
      const auto piece = load<4>(part + column);
      sum += share * part[ValueDepth + 1];
      LANES(4) values[l] += share * piece[l];
    }
    const float normalizer = p.normalizer(sum);
    LANES(4) values[l] *= normalizer;
    T* out = p.out.of(at.batch, at.head) + (at.first_row + row) * p.out.row_stride + column;
    store<4, Aligned ? 4 : 1>(out, pack<T>(values), Aligned ? 4 : p.value_depth - column);
  }

  DEVICE static void run(const Attention<T>& p) {
    extern __shared__ uint4 memory[];
    FlashAttention block{p, *reinterpret_cast<Shared*>(memory)};
    const Place& at = block.at;
    const int key_end = p.keys_seen(at.first_row + kRows);
    LANES(2 * Tiles) block.largest[l] = lowest<float>();
    grid_release();
    grid_wait();

    fetch(block.shared.q, p.q.of(at.batch, at.head) + at.first_row * p.q.row_stride, p.q.row_stride,
          p.queries - at.first_row, p.depth);
    LANES(Stages) block.fetch_stage(l, key_end);
    _Pragma("unroll 1") for (int stage = 0; stage * kStageKeys < key_end; ++stage) {
      block.consume(stage);
      if ((stage + Stages) * kStageKeys < key_end) __syncthreads();
      block.fetch_stage(stage + Stages, key_end);
    }
    await_copy_groups<0>();
    __syncthreads();

    block.share_parts();
    __syncthreads();
    constexpr int kPieces = ValueDepth / 4;
    _Pragma("unroll 4") for (u32 i = threadIdx.x; i < kRows * kPieces; i += kThreads) {
      const int row = i / kPieces, column = i % kPieces * 4;
      if (at.first_row + row < p.queries && column < p.value_depth) block.join_parts(row, column);
    }
  }
};
