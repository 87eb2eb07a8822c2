// The time that a tactic is expected to take, from the GPU's own rates. Only the order that it puts
// a step's tactics in matters.

#include <algorithm>
#include <cmath>

#include "backend/architectures.h"
#include "backend/cuda/mma/instantiation.h"

namespace plumb::backend::cuda::mma {
namespace {

// Fitted to timings on an H100. In clocks:
constexpr double kLaunch = 4200;
constexpr double kLoadLatency = 800;
constexpr double kBarrier = 40;
constexpr double kSliceLatency = 60;
constexpr double kMergeOfGroups = 300;
constexpr double kMergeOfBlocks = 3400;
constexpr double kStatistics = 1000;
constexpr double kAddressing[] = {0, 1.4e-3, 3.3e-3};  // For a byte of A, by Gather.
// In bytes to a clock:
constexpr double kSharedRate = 128;
constexpr double kCacheRateOfOne = 64;   // From L2 to a multiprocessor that is alone.
constexpr double kCacheRateOfEach = 43;  // When all of them load.
constexpr double kPartialSumRate = 11;   // Written and read back, behind no other work.
/// Operations to a clock. On Hopper, mma.sync reaches only part of the tensor cores' rate.
constexpr int kMostWarpRate = 2800;

/// The time of activities that overlap, but never perfectly.
template <class... Times>
double overlapped(Times... times) {
  return std::cbrt(((times * times * times) + ...));
}

class CostModel {
 public:
  CostModel(const Instantiation& instance, const Schedule& schedule)
      : family_(instance.family),
        config_(instance.config),
        layout_(instance.layout),
        schedule_(schedule),
        architecture_(nearest_architecture(family_.gpu.real_architecture())) {
    const int64_t blocks = schedule.tiles() * schedule.splits;
    const int multiprocessors = family_.gpu.multiprocessors;
    blocks_ = static_cast<double>(divide_up(blocks, multiprocessors));
    const int by_registers = 65536 / config_.threads() / std::min(layout_.registers + 16, 255);
    const int by_memory = blocks_that_fit(architecture_.shared_bytes, layout_.shared_bytes);
    at_once_ =
        std::min<double>(blocks_, std::min(std::max(layout_.resident, by_registers), by_memory));
    const double busy = std::min(1.0, static_cast<double>(blocks) / multiprocessors);
    cache_rate_ = std::min(kCacheRateOfOne, kCacheRateOfEach / busy);
    turns_ = static_cast<double>(divide_up(schedule.share, config_.groups));
  }

  /// The clocks of the busiest multiprocessor: its units' work, or its blocks' waiting.
  double clocks() const {
    const double rounds = std::ceil(blocks_ / at_once_);
    const double work = overlapped(turns_ * turn_arithmetic() + epilogue_arithmetic(),
                                   turns_ * turn_shared_traffic(),
                                   (turns_ * turn_bytes() + epilogue_bytes()) / cache_rate_);
    const double partial_sums = config_.split ? blocks_ * 4 * elements() / kPartialSumRate : 0;
    return kLaunch + overlapped(blocks_ * work, rounds * lone_block()) + partial_sums;
  }

 private:
  double elements() const { return 1.0 * config_.tile_rows() * config_.tile_columns(); }
  /// A warp uses a quarter of a multiprocessor's units.
  double share_of_units() const { return std::min(1.0, config_.threads() / 128.0); }

  double turn_arithmetic() const {
    const int bytes = family_.product.element_bytes();
    const double rate = config_.tensor_cores
                            ? 2.0 * std::min(architecture_.half_rate, kMostWarpRate) / bytes
                            : 0.8 * architecture_.fp32_rate;
    const double addressing = a_bytes() * kAddressing[static_cast<int>(config_.gather)];
    return config_.groups * (2 * elements() * config_.row_bytes / bytes / rate + addressing) /
           share_of_units();
  }

  /// Of one step.
  double a_bytes() const {
    if (config_.gather != Gather::Patch) return config_.tile_rows() * config_.row_bytes;
    const Patch& patch = layout_.patch;
    const double pixels = 1.0 * patch.span_across * patch.span_down;
    return pixels * config_.chunk_pieces * kPieceBytes / patch.chunk_steps;
  }

  double turn_bytes() const {
    return config_.groups * (a_bytes() + config_.tile_columns() * config_.row_bytes);
  }

  double turn_shared_traffic() const {
    const double read = config_.threads() / 32.0 * (16 * config_.blocks + config_.columns);
    return (read * config_.row_bytes + turn_bytes()) / kSharedRate;
  }

  double epilogue_arithmetic() const {
    return elements() / 128 * (family_.demands.instructions + 4);
  }

  double epilogue_bytes() const {
    const double used = std::min(
        1.0, 1.0 * config_.fold * static_cast<double>(schedule_.columns) / config_.tile_columns());
    return elements() * used * family_.demands.traffic_bytes /
           static_cast<double>(schedule_.splits);
  }

  /// What one block would take with a multiprocessor to itself.
  double lone_block() const {
    const double waiting = layout_.ahead < layout_.slots ? kLoadLatency / layout_.ahead : 0;
    const double turn =
        kBarrier + overlapped(turn_arithmetic(), turn_shared_traffic(), turn_bytes() / cache_rate_,
                              waiting, kSliceLatency * config_.step_pieces() / 2);
    const bool waits_for_inputs = !layout_.early_inputs;
    double end = epilogue_arithmetic() + epilogue_bytes() / cache_rate_ +
                 (waits_for_inputs ? kLoadLatency : 0) + kStatistics * family_.demands.reductions;
    if (config_.groups > 1) end += kMergeOfGroups;
    if (config_.split)
      end += kMergeOfBlocks + 4 * elements() * static_cast<double>(schedule_.splits) / cache_rate_;
    return kLoadLatency + turns_ * turn + end;
  }

  const Family& family_;
  const Config& config_;
  const Layout& layout_;
  const Schedule& schedule_;
  const Architecture& architecture_;
  double blocks_ = 0;   ///< Of the busiest multiprocessor.
  double at_once_ = 0;  ///< Of those.
  double cache_rate_ = 0;
  double turns_ = 0;
};

/// What has to come from memory, or go there.
double memory_bytes(const Instantiation& instance, const Schedule& schedule,
                    const Bindings& sizes) {
  const Family& family = instance.family;
  const int64_t row_bytes =
      family.product.channels.evaluate(sizes) * family.product.element_bytes();
  const int64_t activations = schedule.batches * schedule.rows *
                              (row_bytes + schedule.columns * family.demands.traffic_bytes);
  const int64_t weights = schedule.columns * schedule.steps * instance.config.row_bytes;
  return static_cast<double>(weights +
                             (activations > family.gpu.cache_bytes / 2 ? activations : 0));
}

}  // namespace

double estimate_microseconds(const Instantiation& instance, const Schedule& schedule,
                             const Bindings& sizes) {
  if (schedule.tiles() == 0) return 0;
  const Gpu& gpu = instance.family.gpu;
  return overlapped(CostModel(instance, schedule).clocks() / gpu.clocks_per_microsecond,
                    memory_bytes(instance, schedule, sizes) / gpu.bytes_per_microsecond);
}

}  // namespace plumb::backend::cuda::mma
