#include <algorithm>
#include <cmath>

#include "backend/cuda/hopper/instantiation.h"

namespace plumb::backend::cuda::hopper {
namespace {

// Microseconds, from a least-squares fit to timings on an H100 and an H200. Only the order that
// they put a step's tactics in matters. First, what one multiprocessor takes for each:
constexpr double kTensorClock = 5.6e-4;
constexpr double kSharedClock = 5.34e-4;  // 128 bytes of a product's operands.
constexpr double kStep = 0.104;
constexpr double kSlot = 0.0254;
constexpr double kBox = 0.0108;
constexpr double kLoadedByte = 2.31e-6;
constexpr double kLoadedRow = 1.12e-3;
constexpr double kClippedRow = 1.54e-3;  // One that the copy engine fills out with zeros.
constexpr double kLapOfA = 0.0624;
constexpr double kLapOfB = 0.47;
constexpr double kFirstByteOfA = 1.05e-5;
constexpr double kEarlyByteOfB = 1.48e-6;
constexpr double kInstruction = 4.21e-4;
constexpr double kEpilogueByte = 2.34e-5;
constexpr double kLateInputs = 0.105;
constexpr double kTileStatistics = 0.608;
constexpr double kTile = 0.0777;
constexpr double kExchange = 0.381;
constexpr double kExchangePeer = 0.0526;
constexpr double kExchangedByte = 2.82e-5;
// What the whole GPU takes for each:
constexpr double kLaunch = 0.824;
constexpr double kPairing = 0.377;
constexpr double kCrowding = 0.34;
constexpr double kFinishingLaunch = 3.54;
constexpr double kByteFromL2 = 6.29e-8;
constexpr double kCachedByte = 1.51e-7;
constexpr double kUncachedByte = 2.38e-7;
constexpr double kWeightByte = 3.83e-7;
constexpr double kTwin = 0.15;  // Not a time, but a handicap.
// Ratios.
constexpr double kSharedTraffic = 0.699;
constexpr double kPlainInstructions = 7.72;  // To an element, beside the epilogue's own.
constexpr double kLoneWarp = 1.15;
constexpr double kContention = 0.804;  // Arithmetic takes register ports from the tensor cores.

/// The time of activities that overlap, but never perfectly.
template <class... Times>
double overlapped(Times... times) {
  return std::sqrt(std::sqrt(((times * times * times * times) + ...)));
}

/// How often the latency of a load is paid. One slot of a ring is always being read, not filled.
double laps(double slots, int64_t depth) { return slots / std::max(depth - 1.0, 0.5); }

class Model {
 public:
  Model(const Instantiation& instance, const Schedule& schedule, const Bindings& sizes)
      : instance_(instance),
        config_(instance.config),
        layout_(instance.layout),
        schedule_(schedule),
        channels_(instance.product.channels.evaluate(sizes)),
        pixels_(instance.product.input.empty()
                    ? schedule.rows * schedule.batches
                    : (product(instance.product.input) * instance.product.images).evaluate(sizes)),
        steps_(divide_up(schedule.steps, config_.split)) {
    const int64_t blocks = schedule.units() * config_.cluster();
    // A cluster must fit in one group of multiprocessors, which leaves some of them over.
    const int all = instance.gpu.multiprocessors;
    const int usable = config_.split <= 2 ? all : all * (config_.split == 6 ? 17 : 20) / 22;
    tiles_ = divide_up(blocks, std::max(usable, 1));
    busy_ = std::min<double>(blocks, all);
  }

  double total() const {
    const double crowding = std::pow(busy_ / instance_.gpu.multiprocessors, 2) * config_.occupancy;
    // Teams that get no tile make a tactic the twin of a simpler one, which is enough to time.
    const double idle = std::max(0.0, config_.groups * (config_.teams - tiles_) - 1);
    return kLaunch + overlapped(multiprocessor(), memory()) + exchange() + kCrowding * crowding +
           (config_.share == Share::None ? 0 : kPairing) +
           (instance_.demands.reductions > 0 && schedule_.row_tiles > 1 ? kFinishingLaunch : 0) +
           idle * kTwin;
  }

 private:
  double b_slots() const { return steps_ * layout_.slots_per_step; }

  /// Of one tile's B, what is not there before the tile starts.
  double late_b_bytes() const {
    if (schedule_.b_stays && (config_.split == 1 || tiles_ == 1)) return 0;
    const double early = tiles_ == 1 ? schedule_.b_depth : 0;
    return std::max(0.0, b_slots() - early) * layout_.b_slot_bytes;
  }

  double loads(double resident) const {
    const double a = steps_ * layout_.a_load_bytes;
    const double b = late_b_bytes();
    const bool clipped = config_.gather != Gather::Patch && channels_ % config_.chunk != 0;
    const double from_l2 = a * (config_.share == Share::A ? kSharedTraffic : 1) +
                           b * (config_.share == Share::B ? kSharedTraffic : 1);
    const double a_laps = steps_ * tiles_ > schedule_.a_depth ? laps(steps_, schedule_.a_depth) : 0;
    const double b_laps = b > 0 ? laps(b_slots(), schedule_.b_depth) : 0;
    return overlapped((a + b) * kLoadedByte, from_l2 * busy_ * kByteFromL2,
                      a / (2 * config_.chunk) * (clipped ? kClippedRow : kLoadedRow),
                      a_laps * kLapOfA / resident, b_laps * kLapOfB / resident);
  }

  double main_loop() const {
    const double resident = std::min<double>(config_.occupancy, tiles_);
    const double product =
        std::max(kTensorClock * config_.columns / 2, kSharedClock * (16 + config_.columns / 4.0));
    const double step = kStep + kSlot * layout_.slots_per_step + kBox * config_.boxes;
    return overlapped(steps_ * layout_.slices * config_.blocks * config_.groups * product,
                      steps_ * step / resident, loads(resident));
  }

  double multiprocessor() const {
    const Demands& demands = instance_.demands;
    const double elements = 1.0 * config_.rows() * config_.columns / config_.split;
    const double arithmetic =
        elements / 128 * (demands.instructions + kPlainInstructions) * kInstruction +
        kTileStatistics * demands.reductions;
    const double used =
        std::min(1.0, 1.0 * schedule_.columns * config_.fold /
                          static_cast<double>(round_up(schedule_.columns, config_.columns)));
    const double traffic = elements * used * demands.traffic_bytes * kEpilogueByte;
    const double epilogue =
        overlapped(arithmetic * (config_.groups == 1 ? kLoneWarp : 1), traffic) +
        kLateInputs * (config_.accumulators() / 8.0 / layout_.inputs_ahead - 1);

    const double main = main_loop();
    const double alone = main + epilogue + kTile;
    const double at_once = std::min<double>(config_.teams * config_.occupancy, tiles_);
    const double period =
        at_once > 1 ? overlapped(main + kContention * arithmetic, traffic, alone / at_once) : alone;
    const double start = layout_.a_load_bytes * kFirstByteOfA +
                         (b_slots() * layout_.b_slot_bytes - late_b_bytes()) * kEarlyByteOfB;
    return start + (tiles_ - 1) * period + main + epilogue;
  }

  double memory() const {
    constexpr double kCacheBytes = 40e6;
    const double rows = 1.0 * schedule_.rows * schedule_.batches;
    const double taps = instance_.product.taps();
    const double bytes = 2 * std::min(pixels_, rows * taps) * channels_ +
                         rows * schedule_.columns * instance_.demands.traffic_bytes;
    return bytes * (bytes > kCacheBytes ? kUncachedByte : kCachedByte) +
           2.0 * schedule_.steps * layout_.slices * 16 * schedule_.columns * kWeightByte;
  }

  double exchange() const {
    if (config_.split == 1) return 0;
    // Such thread blocks do not stay, so each wave of them is launched anew.
    const double waves = std::ceil(tiles_ / config_.occupancy);
    return (waves - 1) * kLaunch + kExchange + kExchangePeer * config_.split +
           tiles_ * config_.rows() * config_.columns * sizeof(float) * kExchangedByte;
  }

  const Instantiation& instance_;
  const Config& config_;
  const Layout& layout_;
  const Schedule& schedule_;
  int64_t channels_;
  double pixels_;
  double steps_;
  double tiles_ = 0;  ///< Of the busiest multiprocessor.
  double busy_ = 0;   ///< Multiprocessors.
};

}  // namespace

double estimate_microseconds(const Instantiation& instance, const Schedule& schedule,
                             const Bindings& sizes) {
  return schedule.clusters == 0 ? 0 : Model(instance, schedule, sizes).total();
}

}  // namespace plumb::backend::cuda::hopper
