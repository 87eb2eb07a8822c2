// Each thread makes one element of the output, and applies the updates to it in their order.
// If `sorted`, `rows` are in order and `origins` are their positions among the updates.

extern "C" __global__ void __launch_bounds__(256)
    scatter(const T* data, const i64* rows, const i64* origins, const T* updates, T* output,
            i64 count, i64 m, i64 width, int sorted, u8* overflow) {
  grid_release();
  Watch<kOverflowLimit> watch{overflow};
  const i64 element = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (element >= count) return;
  const i64 row = element / width;
  grid_wait();

  i64 first = 0;
  for (i64 high = sorted ? m : 0; first < high;) {
    const i64 middle = (first + high) / 2;
    if (rows[middle] < row) {
      first = middle + 1;
    } else {
      high = middle;
    }
  }
  auto value = widen(data[element]);
  for (i64 n = first; n < m; ++n) {
    if (rows[n] == row) {
      value = combine(value, widen(updates[(sorted ? origins[n] : n) * width + element % width]));
    } else if (sorted) {
      break;
    }
  }
  output[element] = convert<T>(value);
  watch.note(float(value));
}
