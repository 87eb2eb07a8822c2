// Each thread writes one element of the updates, unless a later update replaces the same row.
// If `sorted`, `rows` are in order and `origins` are their positions among the updates.

extern "C" __global__ void __launch_bounds__(256)
    scatter_in_place(const i64* rows, const i64* origins, const T* updates, T* table, i64 m,
                     i64 width, int sorted, const int* fault) {
  grid_release();
  const i64 element = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  grid_wait();
  // An index out of range has become row 0, which must keep what it holds.
  if (element >= m * width || *static_cast<const volatile int*>(fault) != kNoFault) return;
  const i64 n = element / width;
  const i64 row = rows[n];
  const i64 end = sorted && n + 2 < m ? n + 2 : m;
  for (i64 later = n + 1; later < end; ++later) {
    if (rows[later] == row) return;
  }
  const i64 column = element % width;
  table[row * width + column] = updates[(sorted ? origins[n] : n) * width + column];
}
