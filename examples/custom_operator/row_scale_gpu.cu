#include <cstdint>

__global__ void scale_rows(const float* x, const float* weights, float factor, int64_t count,
                           int64_t columns, float* y) {
  const int64_t k = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (k < count) y[k] = x[k] * weights[k / columns] * factor;
}

void row_scale_on_gpu(const float* x, const float* weights, float factor, int64_t rows,
                      int64_t columns, float* y, void* stream) {
  constexpr int kThreads = 256;
  const int64_t count = rows * columns;
  if (count == 0) return;
  scale_rows<<<(count + kThreads - 1) / kThreads, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(
      x, weights, factor, count, columns, y);
}
