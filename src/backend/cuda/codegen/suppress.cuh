// Greedy suppression, with a block for each class of each image. The scores are never sorted whole:
// the block picks out the best kBatch that remain, and comes back for more only if it has to.

#include "codegen/bitonic.cuh"

constexpr int kBatch = 1024;
constexpr int kRoom = 4096;  // For the ranks from which a batch is picked.
constexpr int kRound = 32;

struct Box {
  float low0, low1, high0, high1;
};

// No product is fused with a sum, so that a box on the threshold goes the same way on every device.
DEVICE bool overlaps(const Box& a, const Box& b, float threshold) {
  const float down = fmaxf(fminf(a.high0, b.high0) - fmaxf(a.low0, b.low0), 0.0f);
  const float across = fmaxf(fminf(a.high1, b.high1) - fmaxf(a.low1, b.low1), 0.0f);
  const float both = __fmul_rn(down, across);
  const float either = __fmul_rn(a.high0 - a.low0, a.high1 - a.low1) +
                       __fmul_rn(b.high0 - b.low0, b.high1 - b.low1) - both;
  return (both > 0 ? both / either : 0.0f) > threshold;
}

// Ranks go up as scores go down from NaN, and then as positions go up, which are their low half.
DEVICE u64 rank_of(float score, i64 position) {
  const u32 bits = score == 0 ? 0 : __float_as_uint(score);
  const u32 key = score != score ? 0 : bits >> 31 ? bits : ~bits & 0x7fffffff;
  return u64(key) << 32 | position;
}

// Sorts the first `count` ranks, and gives how many of them a batch takes.
DEVICE int keep_best(u64* ranks, int count) {
  int padded = 1;
  while (padded < count) padded *= 2;
  for (int i = count + threadIdx.x; i < padded; i += blockDim.x) ranks[i] = ~0ull;
  bitonic_sort(ranks, padded);
  return least(count, kBatch);
}

// Puts the lowest ranks from `first` on in order, and gives how many there are, up to kBatch.
// Threads add ranks in any order, which the sort undoes.
DEVICE int pick_batch(const float* scores, i64 n, float score_threshold, u64 first, u64* ranks) {
  __shared__ int filled;
  constexpr int kStretch = kRoom / 2;
  u64 end = ~0ull;
  int count = 0;
  for (i64 start = 0; start < n; start += kStretch) {
    if (count > kRoom - kStretch) {
      count = keep_best(ranks, count);
      end = ranks[kBatch - 1];
    }
    __syncthreads();
    if (threadIdx.x == 0) filled = count;
    __syncthreads();
    const i64 stop = least(start + kStretch, n);
    for (i64 i = start + threadIdx.x; i < stop; i += blockDim.x) {
      const float score = scores[i];
      const u64 rank = rank_of(score, i);
      if ((!kHasScoreThreshold || score > score_threshold) && rank >= first && rank < end)
        ranks[atomicAdd(&filled, 1)] = rank;
    }
    __syncthreads();
    count = filled;
  }
  return keep_best(ranks, count);
}

// Settles `count` boxes among themselves. Gives a bit for each that is kept, which
// are at most `room`.
DEVICE u32 settle_round(const Box* boxes, const bool* alive, int count, float threshold, i64 room) {
  __shared__ u32 strikes[kRound];
  __syncthreads();
  if (threadIdx.x < kRound) strikes[threadIdx.x] = 0;
  __syncthreads();
  for (int pair = threadIdx.x; pair < count * kRound; pair += blockDim.x) {
    const int i = pair / kRound, j = pair % kRound;
    if (i < j && j < count && alive[i] && overlaps(boxes[i], boxes[j], threshold))
      atomicOr(&strikes[i], 1u << j);
  }
  __syncthreads();
  u32 kept = 0, struck = 0;
  for (int i = 0; i < count && room > 0; ++i) {
    if (alive[i] && !(struck >> i & 1)) kept |= 1u << i, struck |= strikes[i], --room;
  }
  return kept;
}

extern "C" __global__ void __launch_bounds__(512)
    suppress(const Box* all_boxes, const float* scores, const float* threshold_at,
             const i64* limit_at, const float* score_threshold_at, i64* chosen, i64 classes, i64 n,
             i64 most) {
  grid_release();
  __shared__ u64 ranks[kRoom];
  __shared__ bool alive[kBatch];
  // Once a batch is picked, its boxes take the place of the ranks that were not.
  Box* boxes = reinterpret_cast<Box*>(ranks + kBatch);
  all_boxes += blockIdx.x / classes * n, scores += blockIdx.x * n, chosen += blockIdx.x * most;
  grid_wait();

  const float threshold = *threshold_at;
  const i64 limit = least(*limit_at, most);
  i64 taken = 0;
  u64 first = 0;
  for (int count = kBatch; count == kBatch && taken < limit;) {
    count = pick_batch(scores, n, *score_threshold_at, first, ranks);
    if (count == kBatch) first = ranks[kBatch - 1] + 1;
    for (int j = threadIdx.x; j < count; j += blockDim.x) {
      const Box box = all_boxes[u32(ranks[j])];
      bool survives = true;
      for (i64 i = 0; i < taken; ++i) survives &= !overlaps(all_boxes[chosen[i]], box, threshold);
      boxes[j] = box, alive[j] = survives;
    }
    for (int start = 0; start < count && taken < limit; start += kRound) {
      const int size = least(kRound, count - start);
      const u32 kept = settle_round(boxes + start, alive + start, size, threshold, limit - taken);
      for (int i = 0; i < size; ++i) {
        if (threadIdx.x == i && (kept >> i & 1)) chosen[taken] = u32(ranks[start + i]);
        taken += kept >> i & 1;
      }
      for (int j = start + size + threadIdx.x; j < count && taken < limit; j += blockDim.x) {
        bool survives = alive[j];
        for (int i = 0; i < size && survives; ++i)
          survives = !(kept >> i & 1) || !overlaps(boxes[start + i], boxes[j], threshold);
        alive[j] = survives;
      }
    }
  }
  for (i64 i = taken + threadIdx.x; i < most; i += blockDim.x) chosen[i] = -1;
}
