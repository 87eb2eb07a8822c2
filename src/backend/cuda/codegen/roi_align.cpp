#include <numeric>

#include "backend/cuda/codegen/fixed_kernel.h"
#include "backend/cuda/codegen/recipe.h"

namespace plumb::backend::cuda::codegen {

Recipe roi_align(const Problem& problem, const plan::RoiAlign& work) {
  constexpr int kThreads = 256;
  const DType type = problem.buffers[work.x].dtype;
  const int64_t vector =
      std::gcd(work.dims[3].known_divisor(), 16 / static_cast<int64_t>(byte_size(type)));
  const SourcePointer source = source_of(
      "roi_align", "codegen/roi_align.cuh", type,
      fmt::format("using Real = {};\nconstexpr bool kMean = {};\nconstexpr int kVector = {};\n"
                  "constexpr i64 kBinsDown = {}, kBinsAcross = {};",
                  type_name(problem.buffers[work.grids].dtype), work.mean, vector, work.height,
                  work.width));
  const auto bind = [=](const Bindings& sizes) {
    Launches launches;
    const Shape shape = evaluate(work.dims, sizes);
    const int64_t threads =
        work.regions.evaluate(sizes) * work.height * work.width * (shape[3] / vector);
    if (threads == 0) return launches;
    const int32_t is_empty = element_count(shape) == 0 ? 1 : 0;
    launches.kernels.push_back(
        launch_of(source, divide_up(threads, kThreads), kThreads,
                  {buffer(work.x), buffer(work.grids), buffer(work.images), buffer(work.output),
                   threads, shape[1], shape[2], shape[3], is_empty}));
    return launches;
  };
  return {"roi-align", bind};
}

}  // namespace plumb::backend::cuda::codegen
