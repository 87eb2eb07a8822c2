#include <algorithm>

#include "backend/cuda/hopper/instantiation.h"

namespace plumb::backend::cuda::hopper {
namespace {

/// The kernel counts rows, tiles and steps in 32 bits.
constexpr int64_t kMostCounted = (int64_t{1} << 31) - 4096;

/// A tensor map wants its base and its strides to be multiples of 16 bytes.
bool is_addressable(const Product& product, const Product::Operand& operand, const Size& extent,
                    const Bindings& sizes) {
  const auto aligned = [&](const Size& elements) {
    const int64_t value = elements.evaluate(sizes);
    return value >= 0 && value % product.channel_alignment() == 0 && value < (int64_t{1} << 39);
  };
  const bool strided = aligned(operand.stride) && operand.stride.evaluate(sizes) > 0;
  return aligned(operand.offset) && std::ranges::all_of(operand.batch_strides, aligned) &&
         (strided || extent.evaluate(sizes) == 1);
}

bool can_load(const Product& product, const Bindings& sizes) {
  const int64_t channels = product.channels.evaluate(sizes);
  if (channels == 0 || channels > kMostCounted) return false;
  for (const Size& extent : product.input)
    if (extent.evaluate(sizes) == 0) return false;
  const Size& b_extent = product.transposed_b ? product.channels : product.columns;
  return is_addressable(product, product.a, product.rows, sizes) &&
         (product.weights || is_addressable(product, product.b, b_extent, sizes));
}

Schedule count_tiles(const Instantiation& instance, const Bindings& sizes) {
  const Product& product = instance.product;
  const Config& config = instance.config;
  Schedule result;
  if (config.gather == Gather::Patch) {
    const Shape output = evaluate(product.output, sizes);
    result.batches = product.images.evaluate(sizes);
    result.rows = element_count(output);
    result.row_tiles = divide_up(output[0], config.width()) *
                       divide_up(output[1], config.height()) * (output.size() == 3 ? output[2] : 1);
  } else {
    result.batches = product.batches[0].evaluate(sizes) * product.batches[1].evaluate(sizes);
    result.rows = product.rows.evaluate(sizes);
    result.row_tiles = divide_up(result.rows, config.rows());
  }
  result.columns = product.columns.evaluate(sizes);
  result.row_units = divide_up(result.batches * result.row_tiles, config.share == Share::B ? 2 : 1);
  result.column_units =
      divide_up(result.columns, int64_t{config.columns} * (config.share == Share::A ? 2 : 1));
  result.chunks = divide_up(product.summed_channels(config.columns).evaluate(sizes), config.chunk);
  result.steps = result.chunks * boxes_per_chunk(product, config) / config.boxes;
  return result;
}

/// Thread blocks stay, and take unit after unit; but one that has part of a sum takes only one.
int64_t count_clusters(const Instantiation& instance, const Schedule& schedule) {
  const Config& config = instance.config;
  const int64_t room = instance.gpu.multiprocessors * config.occupancy / config.cluster();
  const int64_t units = schedule.units();
  if (config.split > 1 || units <= room) return units;
  // With a multiple of the column units, each keeps to its columns, and B can stay.
  const int64_t even = room - room % schedule.column_units;
  return even > 0 && divide_up(units, even) * 15 <= divide_up(units, room) * 16 ? even : room;
}

bool size_rings(const Instantiation& instance, Schedule& schedule) {
  const Config& config = instance.config;
  const Layout& layout = instance.layout;
  constexpr int kReservedBytes = 1024;  // By the system, for each thread block.
  const int64_t factors = instance.prologue ? instance.product.channels.constant() / 8 *
                                                  instance.prologue->factor_bytes()
                                            : 0;
  const int64_t fixed = layout.barrier_bytes + layout.scratch_bytes + factors;
  const int64_t room =
      (instance.gpu.shared_bytes + kReservedBytes) / config.occupancy - kReservedBytes - fixed;
  const int64_t steps = divide_up(schedule.steps, config.split);
  const int64_t tiles = divide_up(schedule.units(), schedule.clusters);
  const int64_t a_slots = std::min<int64_t>(steps * tiles, kMaxDepth);
  const int64_t b_slots = steps * layout.slots_per_step;
  const int64_t a_bytes = layout.a_slot_bytes;
  const int64_t b_bytes = layout.b_slot_bytes;

  const bool patch = config.gather == Gather::Patch;
  const int64_t patches = config.transforms && 3 * (a_bytes + b_bytes) <= room ? 3 : 2;
  const int64_t a_enough = std::min<int64_t>(a_slots, patch ? patches : 4);
  const bool same_columns = tiles == 1 || (schedule.clusters % schedule.column_units == 0 &&
                                           layout.band == 1 && instance.product.weights);
  schedule.b_stays = same_columns && !layout.skips_padding && config.share != Share::B &&
                     b_slots <= kMaxDepth && b_slots * b_bytes + a_enough * a_bytes <= room;
  if (schedule.b_stays) {
    schedule.b_depth = b_slots;
  } else {
    const int64_t fair = patch ? (room - a_enough * a_bytes) / b_bytes : room / (a_bytes + b_bytes);
    schedule.b_depth = std::min({fair, b_slots * tiles, int64_t{kMaxDepth}});
  }
  schedule.a_depth = std::min(a_slots, (room - schedule.b_depth * b_bytes) / a_bytes);
  // Groups that transform take the slots in turn, and should have as many each.
  if (layout.transform_groups == 2 && schedule.a_depth > 4 && schedule.a_depth < steps * tiles)
    schedule.a_depth -= schedule.a_depth % 2;
  schedule.shared_bytes = fixed + schedule.a_depth * a_bytes + schedule.b_depth * b_bytes;
  // A slot is released only once the next is in use.
  return schedule.a_depth >= std::min<int64_t>(a_slots, 2) &&
         schedule.b_depth >= std::min<int64_t>(b_slots, 2);
}

}  // namespace

std::optional<Schedule> schedule(const Instantiation& instance, const Bindings& sizes) {
  Schedule result = count_tiles(instance, sizes);
  if (result.units() == 0) {
    // Reductions over empty images still have results.
    if (instance.demands.reductions > 0 && result.batches > 0) return std::nullopt;
    return result;
  }
  const int64_t longest = std::max(
      {result.batches * result.rows, result.columns, result.units() * instance.config.cluster()});
  if (longest > kMostCounted || result.steps < instance.config.split ||
      !can_load(instance.product, sizes) || instance.epilogue.needs_wide(sizes) ||
      (instance.prologue && instance.prologue->needs_wide(sizes)))
    return std::nullopt;
  result.clusters = count_clusters(instance, result);
  if (!size_rings(instance, result)) return std::nullopt;
  return result;
}

}  // namespace plumb::backend::cuda::hopper
