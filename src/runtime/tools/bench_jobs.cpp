#include "runtime/tools/bench_jobs.h"

#include <algorithm>
#include <chrono>
#include <random>

#include "core/fail.h"
#include "core/log.h"
#include "core/size.h"
#include "runtime/inputs/seeded_inputs.h"
#include "runtime/inputs/step_inputs.h"
#include "runtime/tools/observe.h"

namespace plumb::runtime {
namespace {

constexpr int kMostDraws = 1000;

template <class Call>
double wall_milliseconds(const Call& call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

bool has_limit(const FreeSize& size) { return size.max < kMaxExtent; }

/// Sizes that the profile does not limit keep their typical values.
Shapes draw_shapes(const Engine& engine, const std::vector<FreeSize>& sizes,
                   std::mt19937_64& random) {
  for (int draw = 0; draw < kMostDraws; ++draw) {
    std::vector<int64_t> point;
    for (const FreeSize& size : sizes) {
      const int64_t least = std::min(std::max<int64_t>(size.min, 1), size.max);
      const auto offset = static_cast<int64_t>(random() % (size.max - least + 1));
      point.push_back(has_limit(size) ? least + offset : size.typical);
    }
    Shapes shapes = shapes_at(engine, point);
    if (fits_compiled_plan(engine, shapes)) return shapes;
  }
  fail<UsageError>("the engine takes none of {} random shapes from its profile", kMostDraws);
}

}  // namespace

std::vector<double> time_generation(const Engine& engine, const Tensors& prompt,
                                    const BenchOptions& options, const Monitor& monitor) {
  if (engine.state_pairs().empty())
    fail<UsageError>("a generation needs an engine that keeps state; build it with --state auto");
  Context context = engine.create_context();
  context.run(prompt);
  StepInputs steps(engine, prompt);
  std::vector<double> times;
  for (int64_t step = 0; step < options.generate; ++step) {
    report_progress(monitor, "generating", step, options.generate);
    const Tensors inputs = steps.next();
    times.push_back(wall_milliseconds([&] { context.run(inputs); }));
  }
  return times;
}

std::vector<double> time_random_shapes(const Engine& engine, const BenchOptions& options,
                                       const Monitor& monitor) {
  const std::vector<FreeSize> sizes = free_sizes(engine);
  if (std::ranges::none_of(sizes, has_limit))
    fail<UsageError>("random shapes are drawn from a profile; build the engine with --max-shapes");
  std::mt19937_64 random(sizes.size());
  Context context = engine.create_context();
  std::vector<double> times;
  for (int64_t call = 0; call < options.random_shapes; ++call) {
    report_progress(monitor, "running random shapes", call, options.random_shapes);
    const Tensors inputs = untried_inputs(engine, draw_shapes(engine, sizes, random));
    times.push_back(wall_milliseconds([&] {
      if (options.transfers) return static_cast<void>(context.run(inputs));
      for (const auto& [name, tensor] : inputs) context.set_input(name, tensor);
      context.execute();
    }));
  }
  return times;
}

}  // namespace plumb::runtime
