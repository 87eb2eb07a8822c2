#pragma once

#include "attention/softmax.cuh"

// The running softmax of a warp's 16 queries, in the layout of softmax.cuh, which seldom looks for
// a maximum.
//
// A row's weights are relative to a reference: its largest score when it last looked. Any reference
// gives the same quotient as long as no weight overflows a half. So a chunk is first weighed with
// the reference as it stands, and only if a row's weights come out too large does that row look for
// its maximum, rescale its sums and weigh again. A weight then costs a multiply-add, an exponential
// and an addition. The reference is never above the true maximum, so nothing more underflows.
template <int Keys>
struct LazySoftmax {
  // For the sum of a lane's weights in one chunk, and so for each of them.
  static constexpr float kMostWeight = 4096;
  // Past this exponent, scaling a score before the reference is subtracted would cancel badly, or
  // overflow as with masks of the lowest float. Such a row subtracts first, and looks at every
  // chunk.
  static constexpr float kMostExponent = 4096;

  float reference[2] = {lowest<float>(), lowest<float>()};
  float offset[2] = {};   // What the reference adds to an exponent.
  float total[2] = {};    // Of this lane's keys, until finish().
  bool must_look = true;  // The same in all lanes.

  DEVICE bool is_extreme(int r) const { return !(fabsf(reference[r] * kLog2E) < kMostExponent); }

  // Moves the references of the `stale` rows up to their maxima.
  template <int Sums>
  DEVICE void look(float (&scores)[Keys / 2], float (&sums)[Sums], float unit,
                   const bool (&stale)[2], bool has_sums) {
    float peaks[4], decay[2];
    LANES(Keys / 2) peaks[l % 4] = l < 4 ? scores[l] : fmaxf(peaks[l % 4], scores[l]);
    UNROLL for (int r = 0; r < 2; ++r) {
      float peak = fmaxf(peaks[2 * r], peaks[2 * r + 1]);
      LANES(2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, 1 << l));
      peak = stale[r] ? fmaxf(reference[r], __fmul_rn(peak, unit)) : reference[r];
      decay[r] = quick_exp2((reference[r] - reference_score(peak)) * kLog2E);
      reference[r] = peak;
      offset[r] = is_extreme(r) ? 0 : -peak * kLog2E;
      total[r] *= decay[r];
    }
    if (has_sums) LANES(Sums) sums[l] *= decay[l / 2 % 2];
    must_look = __any_sync(~0u, is_extreme(0) || is_extreme(1));
    if (!must_look) return;
    LANES(Keys / 2) {
      const float peak = is_extreme(l / 2 % 2) ? reference_score(reference[l / 2 % 2]) : 0;
      scores[l] = (__fmul_rn(scores[l], unit) - peak) * quick_reciprocal(unit);
    }
  }

  template <class T>
  DEVICE void exponentiate(const float (&scores)[Keys / 2], float unit,
                           u32 (&weights)[Keys / 16][4], float (&added)[2]) const {
    const float slope = kLog2E * unit;
    LANES(Keys / 4) {
      const float low = quick_exp2(fmaf(scores[2 * l], slope, offset[l % 2]));
      const float high = quick_exp2(fmaf(scores[2 * l + 1], slope, offset[l % 2]));
      added[l % 2] = l < 2 ? low + high : added[l % 2] + (low + high);
      weights[l / 4][l % 4] = round_pair<T>(low, high);
    }
  }

  // Gives the chunk's weights as the left operands of products, and rescales `sums` to match them.
  // The scores are still to be multiplied by `unit`, which is positive.
  template <class T, int Sums>
  DEVICE void weigh(float (&scores)[Keys / 2], float unit, u32 (&weights)[Keys / 16][4],
                    float (&sums)[Sums], bool has_sums) {
    bool stale[2] = {true, true};
    float added[2];
    _Pragma("unroll 1") for (bool looks = must_look;; looks = true) {
      if (looks) look(scores, sums, unit, stale, has_sums);
      exponentiate<T>(scores, unit, weights, added);
      if (looks || __all_sync(~0u, added[0] <= kMostWeight && added[1] <= kMostWeight)) break;
      // Each row decides for itself, so that its bits do not depend on its neighbours' scores.
      LANES(2) stale[l] = __ballot_sync(~0u, !(added[l] <= kMostWeight)) >> (threadIdx.x & 28) & 15;
    }
    LANES(2) total[l] += added[l];
  }

  DEVICE void finish() {
    UNROLL for (int r = 0; r < 2; ++r) {
      LANES(2) total[r] += __shfl_xor_sync(~0u, total[r], 1 << l);
    }
  }
};
