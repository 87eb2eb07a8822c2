// The first k of a stable sort of each row of T, the largest first if kLargest.
//
// A launch with `run` 0 sorts chunks in shared memory. Each later one merges pairs of sorted runs
// of `run` elements. Only a run's first k entries are kept, at its start.

#include "codegen/bitonic.cuh"

struct alignas(16) Entry {
  u64 key;
  i64 position;
  DEVICE bool operator<(const Entry& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

// Keys go up in the order of the result. NaN is largest, and the zeros are equal.
template <class Value>
DEVICE u64 key_of(Value x) {
  constexpr u64 kTop = 1ull << 63;
  u64 key;
  if constexpr (kFloat<Value>) {
    const u64 bits = x == 0 ? 0 : __double_as_longlong(x);
    key = x != x ? ~0ull : bits & kTop ? ~bits : bits | kTop;
  } else {
    key = u64(x) ^ (kSigned<Value> ? kTop : 0);
  }
  return kLargest ? ~key : key;
}

DEVICE i64 count_before(const Entry* entries, i64 count, const Entry& entry) {
  i64 low = 0;
  while (low < count) {
    const i64 middle = (low + count) / 2;
    if (entries[middle] < entry) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

extern "C" __global__ void __launch_bounds__(512)
    top_k(const T* x, T* values, i64* positions, const Entry* from, Entry* to, i64 length, i64 k,
          i64 run, int chunk) {
  grid_release();
  u32 row = blockIdx.x;
  const i64 start = i64(take_digit(row, (length + chunk - 1) / chunk)) * chunk;
  const bool is_last = (run == 0 ? chunk : 2 * run) >= length;
  x += row * length;
  const auto keep = [&](const Entry& entry, i64 run_start, i64 rank) {
    if (rank >= k) return;
    if (is_last) {
      values[row * k + rank] = x[entry.position];
      positions[row * k + rank] = entry.position;
    } else {
      to[row * length + run_start + rank] = entry;
    }
  };
  grid_wait();

  if (run == 0) {
    Entry* entries = dynamic_shared<Entry>();
    for (int n = threadIdx.x; n < chunk; n += blockDim.x) {
      entries[n] = {start + n < length ? key_of(widen(x[start + n])) : ~0ull, start + n};
    }
    bitonic_sort(entries, chunk);
    for (int n = threadIdx.x; n < chunk && start + n < length; n += blockDim.x) {
      keep(entries[n], start, n);
    }
    return;
  }

  from += row * length;
  const i64 own = start / run * run;
  const i64 other = (start / run ^ 1) * run;
  const i64 others = least(least(run, k), length - other);
  const i64 end = least(least(start + chunk, own + k), length);
  for (i64 n = start + threadIdx.x; n < end; n += blockDim.x) {
    const Entry entry = from[n];
    keep(entry, least(own, other), n - own + count_before(from + other, others, entry));
  }
}
