#include <algorithm>
#include <array>
#include <bit>

#include "backend/cuda/hopper/cost_model.h"
#include "backend/cuda/hopper/instantiation.h"
#include "plan/fusion/prologue.h"

namespace plumb::backend::cuda::hopper {
namespace {

cost::CostInputs cost_inputs_of(const Instantiation& instance, const Schedule& schedule,
                                const Bindings& sizes) {
  const auto& [gpu, product, epilogue, demands, config, layout, prologue] = instance;
  const int64_t blocks = schedule.units() * config.cluster();
  // A cluster must fit in one group of multiprocessors, which leaves some of them over.
  const int all = gpu.multiprocessors;
  const int usable = config.split <= 2 ? all : all * (config.split == 6 ? 17 : 20) / 22;
  const int64_t channels = product.channels.evaluate(sizes);
  const int64_t pixels = product.input.empty()
                             ? schedule.rows * schedule.batches
                             : (plumb::product(product.input) * product.images).evaluate(sizes);
  const double halves = product.element_bytes() / 2.0;
  cost::CostInputs in{};
  in.multiprocessors = gpu.multiprocessors;
  in.busy = std::min<int64_t>(blocks, all);
  in.tiles = divide_up(blocks, std::max(usable, 1));
  in.rows = schedule.rows * schedule.batches;
  in.columns = schedule.columns;
  in.channels = halves * static_cast<double>(channels);
  in.pixels = pixels;
  in.taps = product.taps();
  in.all_steps = schedule.steps;
  in.steps = divide_up(schedule.steps, config.split);
  in.used_columns =
      std::min(1.0, 1.0 * schedule.columns * config.fold /
                        static_cast<double>(round_up(schedule.columns, config.columns)));
  in.clipped = config.gather != Gather::Patch && channels % config.chunk != 0;
  in.finishing_launches = demands.reductions > 0 && schedule.row_tiles > 1;
  in.tile_rows = config.rows();
  in.tile_columns = config.columns;
  in.accumulators = config.accumulators();
  in.shares_a = config.share == Share::A;
  in.shares_b = config.share == Share::B;
  in.blocks = config.blocks;
  in.groups = config.groups;
  in.teams = config.teams;
  in.chunk = halves * config.chunk;
  in.boxes = config.boxes;
  in.split = config.split;
  in.occupancy = config.occupancy;
  in.a_load_bytes = layout.a_load_bytes;
  in.b_slot_bytes = layout.b_slot_bytes;
  in.slices = layout.slices;
  in.slots_per_step = layout.slots_per_step;
  in.inputs_ahead = layout.inputs_ahead;
  in.a_depth = schedule.a_depth;
  in.b_depth = schedule.b_depth;
  in.b_stays = schedule.b_stays;
  in.reductions = demands.reductions;
  // A run's constants come by shuffles, which take four times as long as arithmetic and serve 16
  // elements of each block. The model's constants were fitted with those of a bias.
  const int further_constants = std::max(demands.constant_registers - 8, 0);
  in.instructions = demands.instructions + further_constants / (4.0 * config.blocks);
  in.traffic_bytes = demands.traffic_bytes;
  in.sums_in_parts = sums_in_parts(product);
  in.transform_groups = layout.transform_groups;
  if (prologue) in.prologue_instructions = plan::cost_of(*product.prologue);
  return in;
}

}  // namespace

double estimate_microseconds(const Instantiation& instance, const Schedule& schedule,
                             const Bindings& sizes) {
  return schedule.clusters == 0 ? 0
                                : cost::Model(cost_inputs_of(instance, schedule, sizes)).total();
}

std::vector<double> list_cost_inputs(const Instantiation& instance, const Schedule& schedule,
                                     const Bindings& sizes) {
  using List = std::array<double, sizeof(cost::CostInputs) / sizeof(double)>;
  const auto list = std::bit_cast<List>(cost_inputs_of(instance, schedule, sizes));
  return {list.begin(), list.end()};
}

}  // namespace plumb::backend::cuda::hopper
