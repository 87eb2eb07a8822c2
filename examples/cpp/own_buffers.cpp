// Runs an engine in memory and on a stream that the program owns, as a server would.
// Without a GPU, the same calls take host memory.

#include <plumb/doctor.h>
#include <plumb/engine.h>
#include <plumb/network.h>

#include <cstdio>
#include <memory>
#include <stdexcept>
#include <vector>

#ifdef WITH_CUDA
#include <cuda_runtime.h>
#endif

namespace {

/// y = relu(x w), for any number of rows.
plumb::Model small_model() {
  plumb::Network network;
  const auto x = network.input("x", plumb::DType::F32, {-1, 3});
  const auto w = network.constant(plumb::Tensor({3, 2}, std::vector<float>{1, -2, 3, 4, -5, 6}));
  network.output(network.add("Relu", {network.add("MatMul", {x, w})}), "y");
  return network.model();
}

/// Queues one call. Once warm, it allocates nothing and does not wait for the device.
void enqueue(plumb::Context& context, int64_t rows, void* x, void* y, size_t y_bytes) {
  context.bind_input("x", {x, plumb::DType::F32, {rows, 3}});
  context.bind_output("y", y, y_bytes);
  context.enqueue();
}

std::vector<float> run_on_cpu(std::vector<float> x, int64_t rows) {
  const plumb::Engine engine = plumb::build(small_model(), {.device = "cpu"});
  plumb::Context context = engine.create_context();
  std::vector<float> y(rows * 2);
  enqueue(context, rows, x.data(), y.data(), y.size() * sizeof(float));
  context.synchronize();
  return y;
}

#ifdef WITH_CUDA
void expect_success(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

std::shared_ptr<void> device_memory(size_t bytes) {
  void* memory = nullptr;
  expect_success(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}

std::vector<float> run_on_gpu(const std::vector<float>& x, int64_t rows) {
  std::vector<float> y(rows * 2);
  const size_t x_bytes = x.size() * sizeof(float);
  const size_t y_bytes = y.size() * sizeof(float);
  const auto device_x = device_memory(x_bytes);
  const auto device_y = device_memory(y_bytes);
  cudaStream_t stream = nullptr;
  expect_success(cudaStreamCreate(&stream));
  const std::shared_ptr<CUstream_st> stream_owner(stream, cudaStreamDestroy);

  const plumb::Engine engine = plumb::build(small_model(), {.device = "cuda"});
  plumb::Context context = engine.create_context();
  context.set_stream(stream);
  expect_success(cudaMemcpyAsync(device_x.get(), x.data(), x_bytes, cudaMemcpyDefault, stream));
  enqueue(context, rows, device_x.get(), device_y.get(), y_bytes);
  expect_success(cudaMemcpyAsync(y.data(), device_y.get(), y_bytes, cudaMemcpyDefault, stream));
  context.synchronize();
  return y;
}
#endif

std::vector<float> run(const std::vector<float>& x, int64_t rows) {
#ifdef WITH_CUDA
  if (plumb::gpu_count() > 0) return run_on_gpu(x, rows);
#endif
  return run_on_cpu(x, rows);
}

}  // namespace

int main() {
  try {
    for (const float value : run({1, 2, 3, -4, 5, -6}, 2)) std::printf("%g\n", value);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
