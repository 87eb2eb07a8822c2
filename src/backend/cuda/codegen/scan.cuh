// The running combine() of T along the middle axis of [outer, length, inner].
//
// Each thread takes a stretch of one line, and a block has `slots` lines. A line that is cut into
// several `parts`, one for each block, takes two launches: the first only leaves their totals.

using Value = decltype(widen(T()));

extern "C" __global__ void __launch_bounds__(256)
    scan(const T* x, T* output, Value* totals, i64 lines, i64 length, i64 inner, int slots,
         int parts, int only_totals, u8* overflow) {
  grid_release();
  Watch<kOverflowLimit> watch{overflow};
  __shared__ Value running[256];
  const int team = blockDim.x / slots;
  const int member = threadIdx.x / slots;
  const int part = blockIdx.x % parts;
  const i64 line = i64(blockIdx.x / parts) * slots + threadIdx.x % slots;
  const i64 first = line / inner * length * inner + line % inner;
  const i64 stretch = (length + parts * team - 1) / (parts * team);
  const i64 start = (part * team + member) * stretch;
  const i64 end = line < lines ? least(start + stretch, length) : 0;
  grid_wait();

  Value before = kIdentity;
  if (team * parts > 1) {
    Value total = kIdentity;
    for (i64 n = start; n < end; ++n) total = combine(total, widen(x[first + n * inner]));
    for (int gap = slots; gap < blockDim.x; gap *= 2) {
      running[threadIdx.x] = total;
      __syncthreads();
      if (threadIdx.x >= gap) total = combine(running[threadIdx.x - gap], total);
      __syncthreads();
    }
    if (only_totals) {
      if (member == team - 1 && line < lines) totals[line * parts + part] = total;
      return;
    }
    running[threadIdx.x] = total;
    __syncthreads();
    for (int n = 0; n < part && line < lines; ++n)
      before = combine(before, totals[line * parts + n]);
    if (member > 0) before = combine(before, running[threadIdx.x - slots]);
  }
  for (i64 n = start; n < end; ++n) {
    before = combine(before, widen(x[first + n * inner]));
    output[first + n * inner] = convert<T>(before);
    watch.note(float(before));
  }
}
