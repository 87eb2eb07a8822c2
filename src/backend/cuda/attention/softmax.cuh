#pragma once

#include "attention/problem.cuh"

// The running softmax of a warp's 16 queries, which meet Keys keys at a time.
//
// Scores lie as tensor cores leave them. Lane 4 g + t has the rows g and g + 8, and its element
// 4 j + 2 r + c is that of row g + 8 r and key 8 j + 2 t + c. Weighted sums lie the same way.

enum class Bias { None, ByKey, ByQueryAndKey };

constexpr float kLog2E = 1.44269504088896340736f;

// Gives -inf to the keys past the end, and to those that causality hides. `first_key` is a multiple
// of Keys, and not past the end.
template <int Keys, class T>
DEVICE void hide_unseen_keys(const Attention<T>& p, float (&scores)[Keys / 2], int first_row,
                             int first_key) {
  if (first_key + Keys <= p.keys_seen(first_row + 1)) return;
  UNROLL for (int r = 0; r < 2; ++r) {
    // Without causality this is the last chunk, so at static sizes the compiler decides most tests.
    const int row = first_row + threadIdx.x % 32 / 4 + 8 * r;
    const int seen = p.causal ? p.keys_seen(row + 1) - first_key : p.keys % Keys;
    const int seen_by_lane = seen - int(threadIdx.x % 4 * 2);
    LANES(Keys / 4) {
      if (l / 2 * 8 + l % 2 >= seen_by_lane) scores[l / 2 * 4 + 2 * r + l % 2] = lowest<float>();
    }
  }
}

// Normalises and stores a warp's 16 rows. `total` is of whole rows. Neighbouring lanes trade
// halves, so that each row's stores fill whole sectors.
template <int ValueDepth, class T>
DEVICE void write_rows(const Attention<T>& p, const Place& at, int first_row, const float* sums,
                       const float (&total)[2]) {
  const bool odd = threadIdx.x % 2;
  const int first_column = odd * 8 + threadIdx.x / 2 % 2 * 4;
  UNROLL for (int r = 0; r < 2; ++r) {
    const int row = first_row + threadIdx.x % 32 / 4 + 8 * r;
    const float normalizer = p.normalizer(total[r]);
    T* out = p.out.of(at.batch, at.head) + row * p.out.row_stride + first_column;
    LANES(ValueDepth / 16) {
      const float* four = &sums[8 * l + 2 * r];
      float values[4] = {four[0], four[1], four[4], four[5]};
      for (float& value : values) value = p.normalized(value, normalizer);
      const u32 left = round_pair<T>(values[0], values[1]);
      const u32 right = round_pair<T>(values[2], values[3]);
      if (row < p.queries) p.watch.note(peak_rank(values));
      const u32 traded = __shfl_xor_sync(~0u, odd ? left : right, 1);
      if (row < p.queries && 16 * l + first_column < p.value_depth)
        *reinterpret_cast<uint2*>(out + 16 * l) = {odd ? traded : left, odd ? right : traded};
    }
  }
  p.watch.report();
}

// BiasWidth is 2 if the bias can be read in aligned pairs, and 4 if it is packed (packed_bias.h).
template <class T, Bias kBias, int BiasWidth, int Keys>
struct Softmax {
  static constexpr int kBiasRows = kBias == Bias::ByQueryAndKey ? 2 : 1;

  float largest[2] = {lowest<float>(), lowest<float>()};
  float total[2] = {};  // Of this lane's keys, until finish().
  float bias[kBiasRows][Keys / 4];

  // A positive scale keeps the order of the scores, so with no bias it can wait for the exponent.
  DEVICE static bool scales_late(const Attention<T>& p) {
    return kBias == Bias::None && p.scale > 0;
  }

  // The difference comes first: the lowest float, as masks have it, would overflow if scaled.
  DEVICE static float weight(const Attention<T>& p, float score, float peak) {
    return quick_exp2((score - reference_score(peak)) *
                      (scales_late(p) ? p.scale * kLog2E : kLog2E));
  }

  DEVICE void load_packed_bias(const Attention<T>& p, const Place& at, int first_row,
                               int first_key) {
    UNROLL for (int r = 0; r < kBiasRows; ++r) {
      const int row = least(first_row + 8 * r, (p.queries - 1) / 8 * 8);
      const float* from =
          p.bias_of(at.batch, at.head) + row * p.bias.row_stride + threadIdx.x % 32 * 4;
      UNROLL for (int i = 0; i < Keys / 4; i += 4) {
        const int key = least(first_key + 4 * i, (p.keys - 1) / 16 * 16);
        const auto values = load<4>(from + key * p.bias_key_stride);
        LANES(4) bias[r][i + l] = values[l];
      }
    }
  }

  DEVICE void load_bias(const Attention<T>& p, const Place& at, int first_row, int first_key) {
    if (BiasWidth == 4) return load_packed_bias(p, at, first_row, first_key);
    first_key += threadIdx.x % 4 * 2;
    UNROLL for (int r = 0; r < kBiasRows; ++r) {
      const int row = least<int>(first_row + threadIdx.x % 32 / 4 + 8 * r, p.queries - 1);
      const float* from =
          p.bias_of(at.batch, at.head) + row * p.bias.row_stride + first_key * p.bias_key_stride;
      UNROLL for (int i = 0; i < Keys / 4; i += BiasWidth) {
        const int key = i / 2 * 8 + i % 2;
        Pack<float, BiasWidth> values{};
        if (kBias != Bias::None && key < p.keys - first_key)
          values = load<BiasWidth>(from + key * p.bias_key_stride);
        LANES(BiasWidth) bias[r][i + l] = values[l];
      }
    }
  }

  // Biases and masks the scores, and takes in their peaks. Gives what the earlier sums decay by.
  DEVICE void observe(const Attention<T>& p, float (&scores)[Keys / 2], int first_row,
                      int first_key, float (&decay)[2]) {
    if (!scales_late(p)) {
      LANES(Keys / 2)
      scores[l] = p.biased(scores[l], bias[l / 2 % kBiasRows][l / 4 * 2 + l % 2]);
    }
    hide_unseen_keys<Keys>(p, scores, first_row, first_key);
    float peaks[4] = {largest[0], largest[0], largest[1], largest[1]};
    LANES(Keys / 2) peaks[l % 4] = fmaxf(peaks[l % 4], scores[l]);
    UNROLL for (int r = 0; r < 2; ++r) {
      float peak = fmaxf(peaks[2 * r], peaks[2 * r + 1]);
      LANES(2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, 1 << l));
      decay[r] = weight(p, largest[r], peak);
      largest[r] = peak;
      total[r] *= decay[r];
    }
  }

  // The weights of one group of 16 keys, as the left operand of a product.
  DEVICE void weigh(const Attention<T>& p, const float (&scores)[Keys / 2], int group,
                    u32 (&weights)[4]) {
    LANES(4) {
      const float low = weight(p, scores[8 * group + 2 * l], largest[l % 2]);
      const float high = weight(p, scores[8 * group + 2 * l + 1], largest[l % 2]);
      total[l % 2] += low + high;
      weights[l] = round_pair<T>(low, high);
    }
  }

  DEVICE void finish() {
    UNROLL for (int r = 0; r < 2; ++r) {
      LANES(2) total[r] += __shfl_xor_sync(~0u, total[r], 1 << l);
    }
  }
};
