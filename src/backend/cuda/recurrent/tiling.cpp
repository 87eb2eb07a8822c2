#include "backend/cuda/recurrent/tiling.h"

#include <algorithm>
#include <set>

#include "core/integers.h"

namespace plumb::backend::cuda::recurrent {
namespace {

constexpr int kWarps = 8;  // Unless it is warpwise.
constexpr int kMostTiles = 4;
constexpr int kMostWeightRegisters = 160;
constexpr int kMostCellsPerThread = 4;
constexpr int kMostSamples = 64;
constexpr int kChunkBytes = 64;
/// A block's share of a row of the state is whole 16-byte pieces.
constexpr int kUnitMultiple = 8;
/// No GPU has the registers for more.
constexpr int64_t kMostUnits = 8192;

int pieces_of(int total, int each) { return static_cast<int>(divide_up(total, each)); }

class Tiler {
 public:
  Tiler(const plan::Recurrent& work, DType type, const Gpu& gpu)
      : gpu_(gpu),
        hidden_(static_cast<int>(work.hidden)),
        gates_(gate_count(work.cell)),
        width_(static_cast<int>(byte_size(type))) {}

  /// Chooses the warps' shares for a tiling whose team and samples are given.
  std::optional<Tiling> complete(Tiling tiling) const {
    if (cells(tiling) > kMostCellsPerThread) return std::nullopt;
    std::optional<Tiling> best;
    for (tiling.tiles = 1; tiling.tiles <= kMostTiles; ++tiling.tiles) {
      tiling.row_warps = pieces_of(gates_ * tiling.units, 16 * tiling.tiles);
      for (tiling.depth_warps = 1; tiling.row_warps * tiling.depth_warps <= kWarps;
           ++tiling.depth_warps) {
        tiling.shared_bytes = shared_bytes(tiling);
        tiling.cycles = product_cycles(tiling) + cell_cycles(tiling) + exchange_cycles(tiling);
        const bool fits = 8 * tiling.tiles * chunks(tiling) <= kMostWeightRegisters &&
                          tiling.shared_bytes <= gpu_.shared_bytes;
        if (fits && (!best || tiling.cycles < best->cycles)) best = tiling;
      }
    }
    return best;
  }

  /// The warps' shares follow from the units.
  std::optional<Tiling> complete_warpwise(Tiling tiling) const {
    tiling.warpwise = true;
    tiling.row_warps = tiling.units / kUnitMultiple;
    tiling.tiles = pieces_of(gates_, 2);
    const int most_registers = tiling.row_warps <= kWarps ? kMostWeightRegisters : 64;
    if (width_ != 2 || tiling.row_warps > 2 * kWarps || cells(tiling) > 2 ||
        8 * tiling.tiles * chunks(tiling) > most_registers)
      return std::nullopt;
    tiling.shared_bytes = shared_bytes(tiling);
    const int cell_cycles = 150 + 60 * cells(tiling) * pieces_of(tiling.row_warps, 4);
    tiling.cycles = product_cycles(tiling) - 60 + cell_cycles + exchange_cycles(tiling);
    return tiling.shared_bytes <= gpu_.shared_bytes ? std::optional(tiling) : std::nullopt;
  }

 private:
  static int cells(const Tiling& t) { return pieces_of(t.units * t.samples, t.threads()); }
  static int rows(const Tiling& t) { return 16 * t.tiles * t.row_warps; }
  int chunks(const Tiling& t) const {
    return pieces_of(hidden_ * width_, kChunkBytes * t.depth_warps);
  }

  /// The size of Persistent::Shared, which the kernel's source asserts.
  int shared_bytes(const Tiling& t) const {
    const int row_chunks =
        std::max(chunks(t) * t.depth_warps, pieces_of(t.blocks * t.units * width_, kChunkBytes));
    const int state = t.samples * (row_chunks | 1) * kChunkBytes;
    const int outbox = t.samples * t.units * width_;
    const int exchanged = t.exchange == Exchange::Block     ? (t.warpwise ? 2 : 1) * state
                          : t.exchange == Exchange::Cluster ? 2 * state + outbox + 16
                                                            : state + outbox;
    const int sums = t.depth_warps * t.samples * ((t.warpwise ? 0 : rows(t)) + 4);
    const int inputs = (t.warpwise ? 8 : 4) / cells(t) * cells(t) * gates_ * t.threads();
    return exchanged + 4 * (sums + inputs);
  }

  /// The slowest of issuing the arithmetic, reading the state, and one warp's chain of sums.
  double product_cycles(const Tiling& t) const {
    const int warps = t.row_warps * t.depth_warps;
    const bool halves = width_ == 2;
    const int passes = halves ? pieces_of(t.samples, 8) : t.samples;
    const int issue = pieces_of(warps, 4) * t.tiles * (chunks(t) * (halves ? 12 : 9) + 8);
    const int reading = warps * chunks(t) * (halves ? 4 : 2);
    const int chain = chunks(t) * (!halves ? 8 : t.tiles <= 2 ? 24 : 48);
    return std::max(passes * std::max(issue, reading), pieces_of(passes, 2) * chain) + 100;
  }

  double cell_cycles(const Tiling& t) const {
    const int warps = pieces_of(t.units * t.samples, 32);
    return 250 + 4 * t.depth_warps * gates_ + warps * gates_ * (7 + 2 * t.depth_warps);
  }

  double exchange_cycles(const Tiling& t) const {
    const double bytes = t.samples * hidden_ * width_;
    if (t.exchange == Exchange::Block) return 0;
    return t.exchange == Exchange::Cluster ? 300 + bytes / 16 : 1400 + bytes / 24;
  }

  const Gpu& gpu_;
  int hidden_;
  int gates_;
  int width_;
};

}  // namespace

std::vector<Tiling> tilings(const plan::Recurrent& work, DType type, const Gpu& gpu) {
  if (gpu.architecture < 80 || work.hidden > kMostUnits) return {};
  const auto hidden = static_cast<int>(work.hidden);
  std::set<int> unit_counts;
  for (int blocks = 1; blocks <= 2 * gpu.multiprocessors; blocks *= 2)
    unit_counts.insert(pieces_of(hidden, blocks * kUnitMultiple) * kUnitMultiple);

  const Tiler tiler(work, type, gpu);
  const auto most_samples =
      static_cast<int>(std::clamp<int64_t>(work.batch.bounds().hi, 1, kMostSamples));
  std::vector<Tiling> list;
  for (const int units : unit_counts) {
    const int blocks = pieces_of(hidden, units);
    std::vector<Exchange> exchanges;
    if (blocks == 1) exchanges.push_back(Exchange::Block);
    if (blocks > 1 && blocks <= largest_cluster(gpu)) exchanges.push_back(Exchange::Cluster);
    // Only a few of the largest clusters fit at once, and on a part of a GPU perhaps none.
    if (blocks > std::min(largest_cluster(gpu), 8) && blocks <= gpu.multiprocessors)
      exchanges.push_back(Exchange::Grid);
    for (const Exchange exchange : exchanges) {
      for (int samples = 1; samples < 2 * most_samples; samples *= 2) {
        if (const auto tiling = tiler.complete({exchange, blocks, units, samples}))
          list.push_back(*tiling);
        // Up to four samples take a warp no longer than one.
        if (exchange == Exchange::Grid || samples < std::min(most_samples, 4)) continue;
        if (const auto tiling = tiler.complete_warpwise({exchange, blocks, units, samples}))
          list.push_back(*tiling);
      }
    }
  }
  return list;
}

}  // namespace plumb::backend::cuda::recurrent
