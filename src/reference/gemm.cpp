#include "reference/gemm.h"

#include <algorithm>

#include "core/integers.h"
#include "core/parallel.h"
#include "reference/gemm_tile.h"

namespace plumb::reference {

void Gemm::run(int threads) const {
  auto* multiply = multiply_tile;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    multiply = multiply_tile_with_avx2;
#endif
  // Large enough that packing a tile costs little beside multiplying it.
  constexpr int64_t kRows = 128, kColumns = 256;
  const int64_t across = divide_up(n, kColumns);
  const auto tile = [&](int64_t job) {
    const int64_t row = job / across * kRows, column = job % across * kColumns;
    multiply(*this, {row, column, std::min(kRows, m - row), std::min(kColumns, n - column)});
  };
  parallel_jobs(divide_up(m, kRows) * across, tile, m * n * k < (1 << 18) ? 1 : threads);
}

}  // namespace plumb::reference
