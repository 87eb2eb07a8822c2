// Greedy suppression, with a block for each group. It settles 32 boxes at a time among themselves,
// and those kept then strike out all the later ones that they overlap.

constexpr int kRound = 32;

// No product is fused with a sum, so that a box on the threshold goes the same way on every device.
DEVICE bool overlaps(const float* a, const float* b, float threshold) {
  const float down = fmaxf(fminf(a[2], b[2]) - fmaxf(a[0], b[0]), 0.0f);
  const float across = fmaxf(fminf(a[3], b[3]) - fmaxf(a[1], b[1]), 0.0f);
  const float both = __fmul_rn(down, across);
  const float either =
      __fmul_rn(a[2] - a[0], a[3] - a[1]) + __fmul_rn(b[2] - b[0], b[3] - b[1]) - both;
  return (both > 0 ? both / either : 0.0f) > threshold;
}

extern "C" __global__ void __launch_bounds__(512)
    suppress(const float* boxes, const bool* candidates, const float* threshold_at,
             const i64* limit_at, bool* alive, i64 n) {
  grid_release();
  __shared__ float round_boxes[kRound][4];
  __shared__ u32 strikes[kRound];
  __shared__ bool entered[kRound];
  boxes += blockIdx.x * n * 4, candidates += blockIdx.x * n, alive += blockIdx.x * n;
  grid_wait();

  const float threshold = *threshold_at;
  i64 room = *limit_at;
  for (i64 i = threadIdx.x; i < n; i += blockDim.x) alive[i] = candidates[i] && room > 0;
  for (i64 start = 0; start < n && room > 0; start += kRound) {
    const int count = least<i64>(kRound, n - start);
    __syncthreads();
    if (threadIdx.x < count) {
      LANES(4) round_boxes[threadIdx.x][l] = boxes[(start + threadIdx.x) * 4 + l];
      entered[threadIdx.x] = alive[start + threadIdx.x];
      strikes[threadIdx.x] = 0;
    }
    __syncthreads();
    for (int pair = threadIdx.x; pair < count * kRound; pair += blockDim.x) {
      const int i = pair / kRound, j = pair % kRound;
      if (i < j && j < count && entered[i] && overlaps(round_boxes[i], round_boxes[j], threshold)) {
        atomicOr(&strikes[i], 1u << j);
      }
    }
    __syncthreads();

    u32 kept = 0, struck = 0;
    for (int i = 0; i < count && room > 0; ++i) {
      if (entered[i] && !(struck >> i & 1)) kept |= 1u << i, struck |= strikes[i], --room;
    }
    if (threadIdx.x < count) alive[start + threadIdx.x] = kept >> threadIdx.x & 1;
    for (i64 j = start + count + threadIdx.x; j < n && kept != 0; j += blockDim.x) {
      if (!alive[j]) continue;
      const float box[4] = {boxes[j * 4], boxes[j * 4 + 1], boxes[j * 4 + 2], boxes[j * 4 + 3]};
      bool survives = room > 0;
      for (int i = 0; i < count && survives; ++i) {
        survives = !(kept >> i & 1) || !overlaps(round_boxes[i], box, threshold);
      }
      alive[j] = survives;
    }
  }
}
