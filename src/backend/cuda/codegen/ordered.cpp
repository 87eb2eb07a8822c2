// Steps whose results depend on an order: sorting, scans, scatters and suppression. Their kernels
// take every size as an argument.

#include <algorithm>

#include "backend/cuda/codegen/fixed_kernel.h"
#include "backend/cuda/codegen/recipe.h"

namespace plumb::backend::cuda::codegen {
namespace {

constexpr int kOrderedThreads = 256;
constexpr int kMaxSortChunk = 2048;
constexpr int kEntryBytes = 16;
/// Up to this many updates, every thread of a scatter looks through them all.
constexpr int kFewUpdates = 16;
/// In place, only the threads of the updates do.
constexpr int kFewUpdatesInPlace = 256;

SourcePointer sort_source(DType type, bool largest) {
  return source_of("top_k", "codegen/sort.cuh", type,
                   fmt::format("constexpr bool kLargest = {};", largest));
}

std::string combine_by(const char* result) {
  return fmt::format("template <class V> DEVICE V combine(V a, V b) {{ return {}; }}", result);
}

/// What scan.cuh and scatter.cuh need for their Watch.
std::string watch_definitions(const Problem& problem, plan::BufferId output) {
  return fmt::format("#include \"codegen/watch.cuh\"\nconstexpr int kOverflowLimit = {};\n",
                     problem.buffers[output].dtype == DType::F16 ? problem.overflow_limit : 0);
}

struct Sort {
  Pointer x, values, positions;
  int64_t rows, length, k;
};

/// Uses the workspace past what `launches` has taken.
void append_sort(const SourcePointer& source, const Sort& sort, Launches& launches) {
  if (sort.rows == 0 || sort.k == 0) return;
  const int chunk = power_of_two(sort.length, 2, kMaxSortChunk);
  const int64_t half = sort.length > chunk ? sort.rows * sort.length * kEntryBytes : 0;
  Pointer from = workspace(static_cast<int64_t>(launches.workspace_bytes));
  Pointer to = workspace(from.byte_offset + half);
  launches.workspace_bytes += 2 * half;
  for (int64_t run = 0; run < sort.length; run = run == 0 ? chunk : 2 * run) {
    launches.kernels.push_back(launch_of(
        source, sort.rows * divide_up(sort.length, chunk), std::clamp(chunk / 2, 32, 512),
        {sort.x, sort.values, sort.positions, from, to, sort.length, sort.k, run, chunk}));
    if (run == 0) launches.kernels.back().shared_bytes = chunk * kEntryBytes;
    std::swap(from, to);
  }
}

/// A scatter's rows, and where each was among the updates. With a `sort`, they are put in order.
std::pair<Pointer, Pointer> rows_of(const plan::Scatter& work, int64_t m, const SourcePointer& sort,
                                    Launches& launches) {
  if (!sort) return {buffer(work.rows), buffer(work.rows)};
  const Pointer rows = workspace(0);
  const Pointer origins = workspace(m * int64_t{sizeof(int64_t)});
  launches.workspace_bytes = 2 * m * sizeof(int64_t);
  append_sort(sort, {buffer(work.rows), rows, origins, 1, m, m}, launches);
  return {rows, origins};
}

Recipe scatter_in_place(const Problem& problem, const plan::Scatter& work) {
  const SourcePointer source = source_of("scatter_in_place", "codegen/scatter_in_place.cuh",
                                         problem.buffers[work.data].dtype,
                                         fmt::format("constexpr int kNoFault = {};", kNoFault));
  const auto bind = [=, sort = sort_source(DType::I64, false)](const Bindings& sizes) {
    Launches launches;
    const int64_t m = work.m.evaluate(sizes);
    const int64_t width = work.width.evaluate(sizes);
    if (m * width == 0 || work.n.evaluate(sizes) == 0) return launches;
    const int32_t sorted = m > kFewUpdatesInPlace ? 1 : 0;
    const auto [rows, origins] = rows_of(work, m, sorted ? sort : nullptr, launches);
    launches.kernels.push_back(launch_of(source, divide_up(m * width, kOrderedThreads),
                                         kOrderedThreads,
                                         {rows, origins, buffer(work.updates), buffer(work.output),
                                          m, width, sorted, Pointer{Pointer::Space::Fault}}));
    return launches;
  };
  return {"scatter-in-place", bind};
}

}  // namespace

Recipe top_k(const Problem& problem, const plan::TopK& work) {
  const SourcePointer source = sort_source(problem.buffers[work.x].dtype, work.largest);
  return {"sort", [=](const Bindings& sizes) {
            Launches launches;
            append_sort(
                source,
                {buffer(work.x), buffer(work.values), buffer(work.positions),
                 work.rows.evaluate(sizes), work.length.evaluate(sizes), work.k.evaluate(sizes)},
                launches);
            return launches;
          }};
}

Recipe scan(const Problem& problem, const plan::Scan& work) {
  const bool sums = work.kind == ir::ReduceKind::Sum;
  const SourcePointer source =
      source_of("scan", "codegen/scan.cuh", problem.buffers[work.x].dtype,
                watch_definitions(problem, work.output) +
                    fmt::format("constexpr int kIdentity = {};\n{}", sums ? 0 : 1,
                                combine_by(sums ? "op_add(a, b)" : "op_mul(a, b)")));
  const int64_t fill = int64_t{problem.gpu.multiprocessors} * 2 * kOrderedThreads;
  const auto bind = [=](const Bindings& sizes) {
    Launches launches;
    const int64_t length = work.length.evaluate(sizes);
    const int64_t inner = work.inner.evaluate(sizes);
    const int64_t lines = work.outer.evaluate(sizes) * inner;
    if (lines == 0 || length == 0) return launches;
    const int64_t wanted =
        std::min(std::max<int64_t>(fill / lines, inner == 1 ? 32 : 1), length / 4);
    const int slots = kOrderedThreads / power_of_two(wanted, 1, kOrderedThreads);
    const auto parts =
        static_cast<int32_t>(std::clamp<int64_t>(wanted / kOrderedThreads / 4, 1, 128));
    for (int32_t only_totals = parts > 1 ? 1 : 0; only_totals >= 0; --only_totals) {
      launches.kernels.push_back(
          launch_of(source, divide_up(lines, slots) * parts, kOrderedThreads,
                    {buffer(work.x), buffer(work.output), workspace(0), lines, length, inner, slots,
                     parts, only_totals, Pointer{Pointer::Space::Overflow}}));
    }
    if (parts > 1) launches.workspace_bytes = lines * parts * sizeof(double);
    return launches;
  };
  return {"scan", bind};
}

Recipe scatter(const Problem& problem, const plan::Scatter& work) {
  if (work.data == work.output) return scatter_in_place(problem, work);
  static constexpr std::array kResults = {"b", "op_add(a, b)", "op_mul(a, b)", "op_max(a, b)",
                                          "op_min(a, b)"};
  const SourcePointer source =
      source_of("scatter", "codegen/scatter.cuh", problem.buffers[work.data].dtype,
                watch_definitions(problem, work.output) +
                    combine_by(kResults.at(static_cast<size_t>(work.kind))));
  const auto bind = [=, sort = sort_source(DType::I64, false)](const Bindings& sizes) {
    Launches launches;
    const int64_t m = work.m.evaluate(sizes);
    const int64_t width = work.width.evaluate(sizes);
    const int64_t count = work.n.evaluate(sizes) * width;
    if (count == 0) return launches;
    const int32_t sorted = m > kFewUpdates ? 1 : 0;
    const auto [rows, origins] = rows_of(work, m, sorted ? sort : nullptr, launches);
    launches.kernels.push_back(
        launch_of(source, divide_up(count, kOrderedThreads), kOrderedThreads,
                  {buffer(work.data), rows, origins, buffer(work.updates), buffer(work.output),
                   count, m, width, sorted, Pointer{Pointer::Space::Overflow}}));
    return launches;
  };
  return {"scatter", bind};
}

Recipe suppress(const plan::Suppress& work) {
  const SourcePointer source = source_of(
      "suppress", "codegen/suppress.cuh", DType::F32,
      fmt::format("constexpr bool kHasScoreThreshold = {};", work.score_threshold.has_value()));
  const auto bind = [=](const Bindings& sizes) {
    Launches launches;
    const int64_t classes = work.classes.evaluate(sizes);
    const int64_t groups = work.batch.evaluate(sizes) * classes;
    const int64_t n = work.n.evaluate(sizes);
    const int64_t most = work.most.evaluate(sizes);
    if (groups == 0 || most == 0) return launches;
    ensure(n < UINT32_MAX, "a box's position fits 32 bits");
    launches.kernels.push_back(
        launch_of(source, groups, power_of_two(n, 64, 512),
                  {buffer(work.boxes), buffer(work.scores), buffer(work.threshold),
                   buffer(work.limit), buffer(work.score_threshold.value_or(work.threshold)),
                   buffer(work.output), classes, n, most}));
    return launches;
  };
  return {"suppress", bind};
}

}  // namespace plumb::backend::cuda::codegen
