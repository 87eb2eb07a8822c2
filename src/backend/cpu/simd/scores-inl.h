// Attention's running softmax. The rows of a block take each step together, so that none waits for
// its own maximum.

#if defined(PLUMB_SIMD_SCORES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLUMB_SIMD_SCORES_INL_H
#undef PLUMB_SIMD_SCORES_INL_H
#else
#define PLUMB_SIMD_SCORES_INL_H
#endif

#include "backend/cpu/simd/math-inl.h"
#include "backend/cpu/simd/simd.h"

HWY_BEFORE_NAMESPACE();
namespace plumb::backend::cpu::HWY_NAMESPACE {

/// x = x * scale + bias for `count` elements, and -inf in the rest of their last vector. Gives the
/// largest, and may pass over NaNs.
template <bool kHasBias>
HWY_INLINE float scale_scores(float* x, int64_t count, Vec scale, const float* bias) {
  const auto scaled = [&](int64_t i) HWY_ATTR {
    const Vec y = kHasBias ? MulAdd(load(x + i), scale, load(bias + i)) : Mul(load(x + i), scale);
    store(y, x + i);
    return y;
  };
  Vec best = splat(-INFINITY);
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes)
    best = at_least(best, at_least(scaled(i), scaled(i + kLanes)));
  for (; i < count; i += kLanes) {
    const int64_t some = std::min(count - i, kLanes);
    const Vec term = kHasBias ? load_some(bias + i, some, 0) : splat(0);
    const Vec y =
        IfThenElse(FirstN(Floats(), some), MulAdd(load(x + i), scale, term), splat(-INFINITY));
    store(y, x + i);
    best = at_least(best, y);
  }
  return GetLane(MaxOfLanes(Floats(), best));
}

/// x = exp(x - shift), in whole vectors; gives the sums of the lanes.
HWY_INLINE Vec exponentiate(float* x, int64_t count, Vec shift) {
  constexpr int kVectors = HWY_TARGET == HWY_AVX3 ? 4 : 2;
  Vec sum = splat(0);
  int64_t i = 0;
  for (; i + (kVectors - 1) * kLanes < count; i += kVectors * kLanes) {
    Vec y[kVectors];
    PLUMB_EACH(v, kVectors) y[v] = exp_of_term(Sub(load(x + i + v * kLanes), shift));
    PLUMB_EACH(v, kVectors) store(y[v], x + i + v * kLanes);
    PLUMB_EACH(v, kVectors) sum = Add(sum, y[v]);
  }
#pragma GCC unroll 1
  for (; i < count; i += kLanes) {
    const Vec y = exp_of_term(Sub(load(x + i), shift));
    store(y, x + i);
    sum = Add(sum, y);
  }
  return sum;
}

inline void weigh_scores(const ScoreBlock& given) {
  const ScoreBlock block = given;
  const auto [rows, keys] = block.extent;
  const auto visible = [&](int64_t r) { return std::clamp<int64_t>(block.visible + r, 0, keys); };
  float drops[ScoreBlock::kMostRows];
  for (int64_t r = 0; r < rows; ++r) {
    float* x = block.scores + r * block.stride;
    const float* bias = block.bias.data + r * block.bias.stride;
    const float before = block.largest[r];
    const float now =
        std::max(before, bias ? scale_scores<true>(x, visible(r), splat(block.scale), bias)
                              : scale_scores<false>(x, visible(r), splat(block.scale), nullptr));
    drops[r] = now == -INFINITY ? 0 : before - now;
    block.largest[r] = now;
  }
  for (int64_t r = 0; r < rows; ++r) {
    float* x = block.scores + r * block.stride;
    const float largest = block.largest[r];
    const Vec factor = exp_of_term(splat(drops[r]));
    const Vec sum = exponentiate(x, visible(r), splat(largest == -INFINITY ? 0 : largest));
    for (int64_t i = (visible(r) + kLanes - 1) / kLanes * kLanes; i < keys; i += kLanes)
      store(splat(0), x + i);
    store(MulAdd(load(block.totals + r * kLanes), factor, sum), block.totals + r * kLanes);
    float* sums = block.sums + r * block.width;
    for (int64_t c = 0; c < block.width; c += kLanes) store(Mul(load(sums + c), factor), sums + c);
  }
}

}  // namespace plumb::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
