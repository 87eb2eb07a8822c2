// How depthwise.cuh shares out a convolution. The figures here come from timing sweeps on Hopper.

#include <algorithm>

#include "backend/cuda/codegen/contraction.h"
#include "backend/cuda/codegen/recipe.h"
#include "backend/cuda/codegen/statistics.h"

namespace plumb::backend::cuda::codegen {
namespace {

constexpr int kMaxWeightRegisters = 100;
static_assert(kMaxWeightRegisters * 255 * 128 < 1 << 22, "depthwise.cuh sums codes exactly");
constexpr int kMaxPatch = 400;
constexpr int kRegistersInFlight = 48;
constexpr int kMaxThreads = 256;
constexpr int kMaxSlots = 40;
constexpr int kSmallWindow = 9;
constexpr int kMediumWindow = 25;
constexpr int kTall = 4;
/// Stands for an extent that is not known until run time.
constexpr int64_t kTypicalExtent = 48;

struct Tiling {
  int width = 1;  ///< Channels in a thread's vector.
  int down = 1;   ///< Outputs in a thread's tile.
  int across = 1;
  int slots = 1;  ///< Vectors in a block.
  int team = 1;   ///< Tiles in a block.
  int ahead = 1;  ///< Rows of inputs in flight.
  bool operator==(const Tiling&) const = default;
};

std::optional<PackedConstant> packed_weights(const Problem& problem) {
  return repacked(problem, problem.step.as<plan::Conv>()->w, {1, 2, 0, 3}, DType::F32);
}

int64_t typical(const Size& extent) {
  return extent.is_constant() ? std::max<int64_t>(extent.constant(), 1) : kTypicalExtent;
}

int64_t patch_along(const ir::Window& window, int axis, int tile) {
  return (tile - 1) * window.strides[axis] + (window.kernel[axis] - 1) * window.dilations[axis] + 1;
}

int64_t taps_of(const plan::Conv& conv) { return conv.window.kernel[0] * conv.window.kernel[1]; }

int64_t patch_of(const plan::Conv& conv, const Tiling& tiling) {
  return patch_along(conv.window, 0, tiling.down) * patch_along(conv.window, 1, tiling.across);
}

Size tiles_of(const plan::Conv& conv, const Tiling& tiling) {
  return ceil_div(conv.epilogue.axes[1], tiling.down) *
         ceil_div(conv.epilogue.axes[2], tiling.across);
}

int64_t typical_tiles(const plan::Conv& conv, const Tiling& tiling) {
  return divide_up(typical(conv.epilogue.axes[1]), tiling.down) *
         divide_up(typical(conv.epilogue.axes[2]), tiling.across);
}

int64_t instructions_per_thread(const plan::Conv& conv, const Tiling& tiling) {
  const int64_t outputs = int64_t{tiling.width} * tiling.down * tiling.across;
  return outputs * (taps_of(conv) + 9) + patch_of(conv, tiling) * (tiling.width + 3) +
         taps_of(conv) + 80;
}

/// A block takes a whole image where it can, since its reductions then need no second launch.
void shape_block(const plan::Conv& conv, Tiling& tiling, int element_bytes) {
  const int64_t vectors = conv.groups / tiling.width;
  const int64_t tiles = typical_tiles(conv, tiling);
  const int sector = std::max(32 / (tiling.width * element_bytes), 1);
  const bool whole = conv.epilogue.has_reduction() && tiles * sector <= kMaxThreads;
  // A small window is bound by memory, which likes two sectors of each pixel better than one.
  const bool two = taps_of(conv) <= kSmallWindow && 2 * tiles * sector <= kMaxThreads;
  const int64_t most =
      whole ? std::max<int64_t>(128 / tiles, two ? 2 * sector : sector) : kMaxSlots;
  tiling.slots = static_cast<int>(std::min(vectors, most));
  for (int slots = tiling.slots; 2 * slots > tiling.slots; --slots) {
    if (vectors % slots != 0 || (slots % sector != 0 && slots != vectors)) continue;
    tiling.slots = slots;
    break;
  }
  const int64_t team = whole ? tiles : std::max(128 / tiling.slots, 1);
  tiling.team = static_cast<int>(divide_up(tiles, divide_up(tiles, team)));
}

/// The tile of at most `outputs` that does the least work in all. It is tall, so that the threads
/// of a block read neighbouring memory, unless it spans half of the image or more.
Tiling tiling_within(const plan::Conv& conv, int width, int outputs, int element_bytes) {
  const auto work = [&](const Tiling& tiling) {
    return typical_tiles(conv, tiling) * instructions_per_thread(conv, tiling);
  };
  Tiling best{width};
  for (int down = 1; down <= 8; ++down) {
    for (int across = 1; across <= std::min(outputs / down, 16 / width); ++across) {
      const Tiling tiling{width, down, across};
      const bool spans = 2 * across >= typical(conv.epilogue.axes[2]);
      if ((across <= 2 || spans || conv.window.kernel[0] == 1) &&
          patch_of(conv, tiling) <= kMaxPatch && work(tiling) < work(best)) {
        best = tiling;
      }
    }
  }
  const int64_t row_registers =
      patch_along(conv.window, 1, best.across) * divide_up(int64_t{width} * element_bytes, 4);
  best.ahead = static_cast<int>(std::clamp<int64_t>(kRegistersInFlight / row_registers, 1,
                                                    patch_along(conv.window, 0, best.down)));
  if (best.down >= kTall) best.ahead = std::min(best.ahead, 2);
  shape_block(conv, best, element_bytes);
  return best;
}

std::string slide(const ir::Window& window, int axis, int tile) {
  return fmt::format("Slide{{{}, {}, {}, {}, {}}}", window.kernel[axis], window.strides[axis],
                     window.dilations[axis], window.pads_before[axis], tile);
}

/// Left alone, the compiler saves registers on a flat tile by loading weights late, after the wait,
/// and spends too many on a tall one.
int registers_for(const plan::Conv& conv, const Tiling& tiling) {
  if (taps_of(conv) > kMediumWindow) return 0;
  if (tiling.down == 1) return 128;
  return tiling.down >= kTall && taps_of(conv) > kSmallWindow ? 96 : 0;
}

FusedProgram program_for(const Problem& problem, const Tiling& tiling) {
  const plan::Conv& conv = *problem.step.as<plan::Conv>();
  Parameters parameters(problem);
  std::string arguments = parameters.pointer(conv.x.buffer);
  arguments += " + " + parameters.value(conv.x.offset);
  arguments += ", " + parameters.pointer(parameters.add_packed(0, DType::F32));
  for (const Size& extent :
       {conv.x.dims[1], conv.x.dims[2], conv.epilogue.axes[1], conv.epilogue.axes[2]}) {
    arguments += ", " + parameters.value(extent);
  }
  parameters.computes(product(conv.x.dims));
  Code code;
  code.line("depthwise<{}, {}, {}, {}, {}, {}>(epilogue, {}, parts);",
            slide(conv.window, 0, tiling.down), slide(conv.window, 1, tiling.across), conv.groups,
            tiling.slots, tiling.team, tiling.ahead, arguments);
  return {"depthwise_conv",
          "depthwise.cuh",
          code,
          {tiling.slots * tiling.team, registers_for(conv, tiling)},
          parameters,
          Epilogue(problem, conv.epilogue, tiling.width),
          false};
}

Recipe recipe_for(const Problem& problem, const Tiling& tiling) {
  const plan::Conv& conv = *problem.step.as<plan::Conv>();
  const int threads = tiling.slots * tiling.team;
  const Size parts = ceil_div(tiles_of(conv, tiling), tiling.team);
  const Size blocks = conv.x.dims[0] * parts * divide_up(conv.groups / tiling.width, tiling.slots);
  const auto reductions = static_cast<int>(statistics_of(conv.epilogue).size());
  const int shared_bytes = reductions * 3 * threads * tiling.width * int{sizeof(float)};
  const auto bind = [=, program = program_for(problem, tiling)](const Bindings& sizes) {
    const int64_t count = parts.evaluate(sizes);
    return program.launches(sizes, blocks.evaluate(sizes), count == 1 ? 0 : count, shared_bytes);
  };

  const Size bytes = (product(conv.x.dims) + product(conv.epilogue.axes)) *
                     static_cast<int64_t>(byte_size(problem.buffers[conv.x.buffer].dtype));
  const auto each = static_cast<double>(instructions_per_thread(conv, tiling));
  const auto estimate = [=, gpu = problem.gpu](const Bindings& sizes) {
    const double arithmetic = static_cast<double>(blocks.evaluate(sizes)) * threads * each /
                              instructions_per_microsecond(gpu);
    const double memory = static_cast<double>(bytes.evaluate(sizes)) / bytes_per_microsecond(gpu);
    const int launches = reductions > 0 && parts.evaluate(sizes) > 1 ? 2 : 1;
    return launches * kLaunchMicroseconds + each / 1000 + std::max(arithmetic, memory);
  };
  return {fmt::format("depthwise-{}x{}x{}-b{}x{}", tiling.down, tiling.across, tiling.width,
                      tiling.team, tiling.slots),
          bind,
          estimate,
          {packed_weights(problem).value()}};
}

}  // namespace

Recipes depthwise(const Problem& problem) {
  const auto* conv = problem.step.as<plan::Conv>();
  if (!conv || conv->x.dims.size() != 4 || conv->w.dims[0] != conv->groups ||
      conv->w.dims[3] != 1 || !packed_weights(problem) || taps_of(*conv) > kMaxWeightRegisters ||
      patch_of(*conv, {}) > kMaxPatch) {
    return {};
  }
  const auto element_bytes = static_cast<int>(byte_size(problem.buffers[conv->x.buffer].dtype));
  const int limit = dividing_width(conv->x.offset, dividing_width(conv->groups, 4));
  const int narrow = std::min(limit, 2 * taps_of(*conv) <= kMaxWeightRegisters ? 2 : 1);

  // Small tiles are quick when there is little to do, and large ones do less in all.
  std::vector choices = {
      std::pair{narrow, 8}, std::pair{narrow, 16},
      taps_of(*conv) <= kSmallWindow ? std::pair{limit, 8} : std::pair{narrow, 4}};
  // It takes four channels of codes to fill a word.
  if (element_bytes == 1 && taps_of(*conv) <= kMediumWindow) choices.emplace_back(limit, 4);
  std::vector<Tiling> tilings;
  Recipes recipes;
  for (const auto& [width, outputs] : choices) {
    const Tiling tiling = tiling_within(*conv, width, outputs, element_bytes);
    if (std::ranges::count(tilings, tiling)) continue;
    tilings.push_back(tiling);
    recipes.push_back(recipe_for(problem, tiling));
  }
  return recipes;
}

}  // namespace plumb::backend::cuda::codegen
