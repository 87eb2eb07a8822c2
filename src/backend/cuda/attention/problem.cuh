#pragma once

#include "codegen/watch.cuh"

// What every attention kernel is given. The sizes that are static arrive as literals. The source
// defines kOverflowLimit first.

// [batch, head, row, column], with contiguous columns.
template <class T>
struct Heads {
  T* data;
  i64 batch_stride, head_stride, row_stride;

  DEVICE T* of(int batch, int head) const {
    return data + batch * batch_stride + head * head_stride;
  }
};

template <class T>
struct Attention {
  Heads<const T> q, k, v;
  Heads<T> out;
  Heads<const float> bias;  // Null if there is none.
  i64 bias_key_stride;
  u32 bias_period;  // If not 0, the bias repeats after this many items of the batch.
  int heads, heads_per_key_head, queries, keys, depth, value_depth;
  float scale;
  bool causal, zero_masked_rows, zero_nan_rows;
  float replacing_bias;
  bool bias_replaces;
  // For kernels that round the weights: their sum may pass 1, and so a result the largest value.
  mutable Watch<kOverflowLimit> watch;

  DEVICE const float* bias_of(int batch, int head) const {
    return bias.of(bias_period == 0 ? batch : batch % bias_period, head);
  }

  DEVICE float biased(float score, float offset) const {
    return bias_replaces && offset <= replacing_bias ? offset : fmaf(score, scale, offset);
  }

  // The keys that the rows before `row_end` can see.
  DEVICE int keys_seen(int row_end) const {
    return causal ? greatest(least(row_end, queries) + keys - queries, 0) : keys;
  }

  // What a row's weighted sum is multiplied by. The weights' total is at least 1, unless the whole
  // row is masked; then the sum is 0 too, and infinity makes it NaN.
  DEVICE float normalizer(float total) const {
    return total == 0 && (zero_masked_rows || keys == 0) ? 0.0f : quick_reciprocal(total);
  }
  DEVICE float normalized(float sum, float normalizer) const {
    return zero_nan_rows && normalizer != normalizer ? 0.0f : sum * normalizer;
  }
};

// The rows of one head in one tile.
struct Place {
  int batch, head, key_head, first_row;

  template <class T>
  DEVICE Place(const Attention<T>& p, int rows, u32 tile = blockIdx.x) {
    const u32 row_blocks = (p.queries + rows - 1) / rows;
    const u32 plane = tile / row_blocks;
    batch = plane / p.heads;
    head = plane % p.heads;
    key_head = head / p.heads_per_key_head;
    // Later rows see more keys, so they start first.
    const u32 row_block = tile % row_blocks;
    first_row = (p.causal ? row_blocks - 1 - row_block : row_block) * rows;
  }
};

// What is subtracted from a row's scores: its largest, unless it has seen only -inf.
DEVICE float reference_score(float largest) { return largest == lowest<float>() ? 0.0f : largest; }
