// Greedy suppression, with a block for each class of each image. The scores are never sorted whole:
// the block picks out the best kBatch that remain, and comes back for more only if it has to.

#include "codegen/bitonic.cuh"

constexpr int kBatch = 1024;
constexpr int kRoom = 4096;  // For the ranks from which a batch is picked.
constexpr int kRound = 32;

struct alignas(16) Box {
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

// Whether the box overlaps one of kRound others that has its bit in `which`. Most boxes are apart,
// which takes no branch and no division to see.
DEVICE bool is_covered(const Box box, const Box* others, u32 which, float threshold) {
  u32 apart = 0;
  LANES(kRound) {
    const Box other = others[l];
    apart |= u32((other.high0 <= box.low0) | (box.high0 <= other.low0) | (other.high1 <= box.low1) |
                 (box.high1 <= other.low1))
             << l;
  }
  if (threshold >= 0) which &= ~apart;
  for (; which != 0; which &= which - 1) {
    if (overlaps(others[__ffs(which) - 1], box, threshold)) return true;
  }
  return false;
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
  __shared__ Box memory[kRoom / 2];
  __shared__ bool alive[kBatch];
  // Once a batch is picked, boxes take the place of the ranks that were not.
  u64* ranks = reinterpret_cast<u64*>(memory);
  Box* boxes = memory + kBatch / 2;
  Box* earlier = boxes + kBatch;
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
      boxes[j] = all_boxes[u32(ranks[j])], alive[j] = true;
    }
    for (i64 done = 0; done < taken; done += blockDim.x) {
      const int size = least<i64>(blockDim.x, taken - done);
      __syncthreads();
      if (threadIdx.x < size) earlier[threadIdx.x] = all_boxes[chosen[done + threadIdx.x]];
      __syncthreads();
      for (int j = threadIdx.x; j < count; j += blockDim.x) {
        for (int i = 0; i < size && alive[j]; i += kRound)
          alive[j] =
              !is_covered(boxes[j], earlier + i, ~0u >> greatest(i + kRound - size, 0), threshold);
      }
    }
    for (int start = 0; start < count && taken < limit; start += kRound) {
      const int size = least(kRound, count - start);
      const u32 kept = settle_round(boxes + start, alive + start, size, threshold, limit - taken);
      for (int i = 0; i < size; ++i) {
        if (threadIdx.x == i && (kept >> i & 1)) chosen[taken] = u32(ranks[start + i]);
        taken += kept >> i & 1;
      }
      for (int j = start + size + threadIdx.x; j < count && taken < limit; j += blockDim.x) {
        if (alive[j]) alive[j] = !is_covered(boxes[j], boxes + start, kept, threshold);
      }
    }
  }
  for (i64 i = taken + threadIdx.x; i < most; i += blockDim.x) chosen[i] = -1;
}
