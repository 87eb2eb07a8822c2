// How many threads share a row of a reduction, and how many launches it takes.

#include <algorithm>

#include "backend/cuda/codegen/recipe.h"
#include "backend/cuda/codegen/row_code.h"

namespace plumb::backend::cuda::codegen {
namespace {

constexpr int kWarp = 32;
constexpr int kSmallBlock = 128;
/// The most vectors, and the most elements, that a thread holds from one pass to the next.
constexpr int kMaxChunks = 16;
constexpr int kMaxElements = 80;

struct Split {
  Teams teams;
  int64_t parts = 1;
};

int64_t threads_to_fill(const Gpu& gpu) { return int64_t{gpu.multiprocessors} * 1024; }

/// A whole number of warps, in a block that merge_row() or merge_columns() can take.
Teams block_for(const RowShape& shape, int team, int threads) {
  if (shape.along_rows || team == 1) return {team, std::max(kSmallBlock / team, 1)};
  return {team, std::clamp(threads / team, std::max(kWarp / team, 1), kWarp)};
}

int shared_bytes(const RowShape& shape, Teams teams) {
  if (teams.team == 1) return 0;
  const int states = shape.along_rows ? teams.threads() / kWarp : teams.threads() * shape.width;
  return states * shape.state_bytes();
}

/// A thread's loads wait for each other, four at a time unless it holds them all.
double estimate(const RowShape& shape, const Gpu& gpu, const Bindings& sizes, Split split,
                bool resident) {
  const auto rows = static_cast<double>(shape.rows.evaluate(sizes));
  const int64_t length = shape.length.evaluate(sizes);
  const auto each = static_cast<double>(divide_up(length, split.teams.team * split.parts));
  const double passes = resident ? 1 : shape.passes;
  const double instructions = each * (10 + 6 * shape.width) * passes + 60;
  const double latency = resident ? 0.04 * each : 0.15 * each * passes;
  const double threads = rows * split.teams.team * static_cast<double>(split.parts);
  const double launches = split.parts > 1 ? shape.stages + 1 : 1;
  return launches * kLaunchMicroseconds + latency +
         threads * instructions / instructions_per_microsecond(gpu);
}

Split split_for(const RowShape& shape, const Gpu& gpu, int64_t rows, int64_t length) {
  const int64_t wanted = divide_up(threads_to_fill(gpu), rows);
  Split split;
  if (shape.along_rows) {
    const int64_t team = std::min(std::max(wanted, std::min<int64_t>(length / 8, 256)), length);
    split.teams = block_for(shape, power_of_two(team, 1, kMaxRowThreads), 0);
  } else {
    // Narrow blocks where wide ones would be too few, but not under two sectors.
    const int narrowest = power_of_two(rows, 1, std::min(kWarp, 32 / shape.width));
    const int slots = power_of_two(rows / gpu.multiprocessors, narrowest, kWarp);
    const int team = power_of_two(std::min(wanted, length / 2), 1, kMaxColumnThreads / slots);
    split.teams = block_for(shape, team, team * slots);
  }
  // Further launches pay only if they spare each thread many loads.
  const int64_t each = length / split.teams.team;
  const int64_t room = wanted / split.teams.team;
  // But a second pass over a lone row is too much arithmetic for one multiprocessor.
  if (rows == 1 && shape.along_rows && shape.stages == 1 && shape.passes == 2 && each > 2) {
    constexpr int kTeam = 256;
    return {block_for(shape, kTeam, 0), std::min(divide_up(length, kTeam), wanted * 2 / kTeam)};
  }
  if (each <= 16 || room < 2) return split;
  // Half of the room is sure to run at once. Beyond that, many short blocks even out best. A
  // lone row has little to merge, so one round of loads is enough for a thread.
  const int64_t fewest_loads = rows == 1 ? 4 : 8;
  const int64_t at_once = std::min(std::max<int64_t>(room / 2, 2), each / fewest_loads);
  split.parts = std::clamp(each / 32, at_once, 4 * room);
  return split;
}

std::string family_name(const RowShape& shape) { return shape.along_rows ? "rows" : "columns"; }

Recipe streaming(const plan::Kernel& kernel, const RowShape& shape, Parameters parameters,
                 const Gpu& gpu) {
  const std::string entry = "stream_" + family_name(shape);
  const std::string text = streaming_text(entry, kernel, shape, parameters);
  const auto bind = [=, program = GeneratedKernel(entry, text, parameters)](const Bindings& sizes) {
    Launches launches;
    const int64_t rows = shape.rows.evaluate(sizes);
    if (rows == 0) return launches;
    auto [teams, parts] = split_for(shape, gpu, rows, shape.length.evaluate(sizes));
    const int last_phase = parts > 1 ? shape.stages : -1;
    for (int phase = std::min(last_phase, 0); phase <= last_phase; ++phase) {
      // A phase that only merges has a row of `parts` states for each row.
      if (phase == shape.passes)
        teams = block_for(shape, power_of_two(parts, 1, kMaxColumnThreads), kWarp);
      const int64_t blocks = divide_up(rows, teams.slots) * (phase < shape.passes ? parts : 1);
      KernelLaunch launch =
          program.launch(sizes, blocks, teams.threads(), {teams.team, teams.slots, parts, phase});
      launch.arguments.emplace_back(Pointer{Pointer::Space::Workspace});
      launch.shared_bytes = shared_bytes(shape, teams);
      launches.kernels.push_back(std::move(launch));
    }
    if (parts > 1) {
      launches.workspace_bytes =
          shape.statistics.size() * parts * rows * shape.state_lanes() * shape.state_bytes();
    }
    return launches;
  };
  return {family_name(shape) + "-stream", bind, [=](const Bindings& sizes) {
            const int64_t rows = std::max<int64_t>(shape.rows.evaluate(sizes), 1);
            const Split split = split_for(shape, gpu, rows, shape.length.evaluate(sizes));
            return estimate(shape, gpu, sizes, split, false);
          }};
}

Recipe resident(const plan::Kernel& kernel, const RowShape& shape, Teams teams,
                Parameters parameters, const Gpu& gpu) {
  const std::string entry = "reduce_" + family_name(shape);
  const std::string text = resident_text(entry, kernel, shape, teams, parameters);
  const auto bind = [=, program = GeneratedKernel(entry, text, parameters)](const Bindings& sizes) {
    Launches launches;
    if (const int64_t blocks = divide_up(shape.rows.evaluate(sizes), teams.slots)) {
      launches.kernels.push_back(program.launch(sizes, blocks, teams.threads()));
      launches.kernels[0].shared_bytes = shared_bytes(shape, teams);
    }
    return launches;
  };
  return {fmt::format("{}-t{}", family_name(shape), teams.team), bind,
          [=](const Bindings& sizes) { return estimate(shape, gpu, sizes, {teams}, true); }};
}

/// A large team, which is quick when rows are few, and a small one, which wastes less on merging.
std::vector<Teams> resident_teams(const RowShape& shape) {
  std::vector<Teams> choices;
  const int64_t length = shape.length.constant();
  if (!shape.length.is_constant() || length == 0 || shape.passes == 0) return choices;
  for (const int each : {shape.along_rows ? std::max(4 / shape.width, 1) : 2,
                         shape.along_rows ? std::min(32 / shape.width, 8) : 9}) {
    const int64_t wanted =
        std::min<int64_t>(divide_up(length, each), shape.along_rows ? kMaxRowThreads : 64);
    const int team =
        static_cast<int>(wanted > kWarp && shape.along_rows ? divide_up(wanted, kWarp) * kWarp
                                                            : power_of_two(wanted, 1, 64));
    const int64_t chunks = divide_up(length, team);
    if (chunks > kMaxChunks || chunks * shape.width > kMaxElements) continue;
    if (choices.empty() || choices[0].team != team)
      choices.push_back(block_for(shape, team, kMaxColumnThreads));
  }
  return choices;
}

}  // namespace

Recipes reductions(const plan::Kernel& kernel, int axis, const Parameters& parameters,
                   const Gpu& gpu) {
  const RowShape shape(kernel, axis, parameters);
  Recipes recipes;
  for (const Teams teams : resident_teams(shape)) {
    recipes.push_back(resident(kernel, shape, teams, parameters, gpu));
  }
  if (recipes.empty() || (!shape.along_rows && shape.length.constant() > kMaxChunks)) {
    recipes.push_back(streaming(kernel, shape, parameters, gpu));
  }
  return recipes;
}

}  // namespace plumb::backend::cuda::codegen
