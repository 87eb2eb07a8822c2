#pragma once

#include <algorithm>
#include <cmath>

/// The time that a tactic is expected to take. bench/fit_hopper_costs.py compiles this file by
/// itself to fit the constants again, so it includes nothing of Plumb's.
namespace plumb::backend::cuda::hopper::cost {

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
constexpr double kTransformedSlot = 0.2;
constexpr double kTransformedByte = 7e-6;  // For each instruction of the prologue.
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
inline double laps(double slots, double depth) { return slots / std::max(depth - 1.0, 0.5); }

/// What the model knows of a tactic at given sizes. All are doubles, so that they can be logged as
/// a list. Those without a comment are as in Config, Layout, Schedule and Demands.
struct CostInputs {
  double multiprocessors;
  double busy;   ///< Multiprocessors.
  double tiles;  ///< Of the busiest multiprocessor.
  double rows;   ///< Of all batches.
  double columns;
  double channels;  ///< Two codes count as one, here and in `chunk`.
  double pixels;    ///< Of the input.
  double taps;
  double all_steps;     ///< Of a whole sum.
  double steps;         ///< Of one thread block's share of it.
  double used_columns;  ///< The share of the tiles' columns that are in range.
  double clipped;       ///< 1 if the channels do not fill the last box.
  double finishing_launches;
  double tile_rows;
  double tile_columns;
  double accumulators;
  double shares_a;
  double shares_b;
  double blocks, groups, teams, chunk, boxes, split, occupancy;
  double a_load_bytes, b_slot_bytes, slices, slots_per_step, inputs_ahead;
  double a_depth, b_depth, b_stays;
  double reductions, instructions, traffic_bytes;
  double sums_in_parts;
  double transform_groups;
  double prologue_instructions;  ///< For one element.
};

class Model {
 public:
  explicit Model(const CostInputs& inputs) : in_(inputs) {}

  double total() const {
    const double crowding = std::pow(in_.busy / in_.multiprocessors, 2) * in_.occupancy;
    // Teams that get no tile make a tactic the twin of a simpler one, which is enough to time.
    const double idle = std::max(0.0, in_.groups * (in_.teams - in_.tiles) - 1);
    return kLaunch + overlapped(multiprocessor(), memory()) + exchange() + kCrowding * crowding +
           (in_.shares_a + in_.shares_b) * kPairing + in_.finishing_launches * kFinishingLaunch +
           idle * kTwin;
  }

 private:
  double b_slots() const { return in_.steps * in_.slots_per_step; }

  /// Of one tile's B, what is not there before the tile starts.
  double late_b_bytes() const {
    if (in_.b_stays != 0 && (in_.split == 1 || in_.tiles == 1)) return 0;
    const double early = in_.tiles == 1 ? in_.b_depth : 0;
    return std::max(0.0, b_slots() - early) * in_.b_slot_bytes;
  }

  double loads(double resident) const {
    const double a = in_.steps * in_.a_load_bytes;
    const double b = late_b_bytes();
    const double from_l2 =
        a * (in_.shares_a != 0 ? kSharedTraffic : 1) + b * (in_.shares_b != 0 ? kSharedTraffic : 1);
    const double a_laps = in_.steps * in_.tiles > in_.a_depth ? laps(in_.steps, in_.a_depth) : 0;
    const double b_laps = b > 0 ? laps(b_slots(), in_.b_depth) : 0;
    return overlapped((a + b) * kLoadedByte, from_l2 * in_.busy * kByteFromL2,
                      a / (2 * in_.chunk) * (in_.clipped != 0 ? kClippedRow : kLoadedRow),
                      a_laps * kLapOfA / resident, b_laps * kLapOfB / resident);
  }

  /// Of one step, by one warpgroup.
  double transform() const {
    if (in_.transform_groups == 0) return 0;
    return kTransformedSlot + in_.a_load_bytes * (in_.prologue_instructions + 1) * kTransformedByte;
  }

  double main_loop() const {
    const double resident = std::min(in_.occupancy, in_.tiles);
    const double product =
        std::max(kTensorClock * in_.tile_columns / 2, kSharedClock * (16 + in_.tile_columns / 4.0));
    const double step = kStep + kSlot * in_.slots_per_step + kBox * in_.boxes;
    const double products = in_.steps * in_.slices * in_.blocks * product;
    // A warpgroup that sums in parts waits for each and adds it, and starts no product meanwhile.
    const double waits = b_slots() * in_.blocks * kTensorClock * (100 + in_.tile_columns / 2);
    return overlapped(products * in_.groups, in_.steps * step / resident, loads(resident),
                      in_.sums_in_parts * (products + waits) / resident,
                      in_.steps * transform() / std::max(in_.transform_groups * resident, 1.0));
  }

  double multiprocessor() const {
    const double elements = in_.tile_rows * in_.tile_columns / in_.split;
    const double arithmetic =
        elements / 128 * (in_.instructions + kPlainInstructions) * kInstruction +
        kTileStatistics * in_.reductions;
    const double traffic = elements * in_.used_columns * in_.traffic_bytes * kEpilogueByte;
    const double epilogue = overlapped(arithmetic * (in_.groups == 1 ? kLoneWarp : 1), traffic) +
                            kLateInputs * (in_.accumulators / 8.0 / in_.inputs_ahead - 1);

    const double main = main_loop();
    const double alone = main + epilogue + kTile;
    const double at_once = std::min(in_.teams * in_.occupancy, in_.tiles);
    const double period =
        at_once > 1 ? overlapped(main + kContention * arithmetic, traffic, alone / at_once) : alone;
    const double start = in_.a_load_bytes * kFirstByteOfA + transform() +
                         (b_slots() * in_.b_slot_bytes - late_b_bytes()) * kEarlyByteOfB;
    return start + (in_.tiles - 1) * period + main + epilogue;
  }

  double memory() const {
    constexpr double kCacheBytes = 40e6;
    const double bytes = 2 * std::min(in_.pixels, in_.rows * in_.taps) * in_.channels +
                         in_.rows * in_.columns * in_.traffic_bytes;
    return bytes * (bytes > kCacheBytes ? kUncachedByte : kCachedByte) +
           2.0 * in_.all_steps * in_.slices * 16 * in_.columns * kWeightByte;
  }

  double exchange() const {
    if (in_.split == 1) return 0;
    // Such thread blocks do not stay, so each wave of them is launched anew.
    const double waves = std::ceil(in_.tiles / in_.occupancy);
    return (waves - 1) * kLaunch + kExchange + kExchangePeer * in_.split +
           in_.tiles * in_.tile_rows * in_.tile_columns * sizeof(float) * kExchangedByte;
  }

  CostInputs in_;
};

}  // namespace plumb::backend::cuda::hopper::cost
