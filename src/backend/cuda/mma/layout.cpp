#include "backend/cuda/mma/layout.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backend/architectures.h"

namespace plumb::backend::cuda::mma {
namespace {

constexpr int kRegisterFile = 65536;
constexpr int kMostRegisters = 255;
constexpr int kMostResident = 4;
/// What the system keeps of the shared memory, for each block.
constexpr int kReservedBytes = 1024;

int64_t folded_height(const Product& product, const Config& config) {
  return product.window.kernel[1] + (config.fold - 1) * product.window.strides[1];
}

bool lay_out_patch(const Product& product, const Config& config, Layout& layout) {
  const ir::Window& window = product.window;
  const auto span = [&](int axis, int outputs) {
    return (outputs - 1) * window.strides[axis] +
           (window.kernel[axis] - 1) * window.dilations[axis] + 1;
  };
  const int64_t across = span(0, config.patch_width);
  const int64_t down = span(1, config.patch_height());
  if (std::max(across, down) > 256) return false;
  Patch& patch = layout.patch;
  patch.span_across = static_cast<int>(across);
  patch.span_down = static_cast<int>(down);
  patch.plane_width = static_cast<int>(divide_up(across, window.strides[0]));
  // An odd number of pieces puts eight neighbours in different banks.
  patch.pixel_pitch = (config.chunk_pieces | 1) * kPieceBytes;
  patch.row_pitch = static_cast<int>(window.strides[0]) * patch.plane_width * patch.pixel_pitch;
  const int64_t taps = window.kernel[0] * folded_height(product, config);
  const int64_t chunks = divide_up(tap_pieces(product, config).constant(), config.chunk_pieces);
  patch.chunk_steps = static_cast<int>(divide_up(taps * config.chunk_pieces, config.step_pieces()));
  patch.slots = chunks > 1 ? 2 : 1;
  layout.steps = chunks * patch.chunk_steps;
  return true;
}

bool fits_in_a_word(const ir::Window& window) {
  const Shape bits = field_bits(window);
  return 2 * std::accumulate(bits.begin(), bits.end(), int64_t{0}) <= 32;
}

void size_slots(const Product& product, const Config& config, Layout& layout) {
  layout.b_panel_bytes = config.tile_columns() * config.row_bytes;
  if (product.transposed_b) {
    // The padding puts the rows that a warp reads together in different banks.
    layout.transposed_pitch = (config.tile_columns() + 8) * product.element_bytes();
    layout.b_panel_bytes = config.step_pieces() * piece_terms(product) * layout.transposed_pitch;
  }
  layout.slot_bytes = layout.b_panel_bytes;
  if (config.gather != Gather::Patch) layout.slot_bytes += config.tile_rows() * config.row_bytes;
}

/// What the main loop needs.
int count_registers(const Family& family, const Config& config) {
  constexpr int kWorking = 28;
  const int pass_bytes = 32 * config.group_warps() * kPieceBytes;
  const int a_passes =
      config.gather == Gather::Patch ? 0 : config.tile_rows() * config.row_bytes / pass_bytes;
  const int b_passes = config.tile_columns() * config.row_bytes / pass_bytes;
  const int slice = config.tensor_cores ? 4 * config.blocks + config.columns / 4
                                        : 6 * config.blocks + config.columns * 3 / 4;
  return kWorking + config.accumulators() + 2 * slice +
         (config.gather == Gather::Pixels ? 2 * a_passes : 0) +
         (family.gpu.architecture < 80 ? 4 * (a_passes + b_passes) : 0);
}

bool plan_registers(const Family& family, const Config& config, Layout& layout) {
  const Demands& demands = family.demands;
  const int lines = config.accumulators() / 8;
  const int inputs = lines * demands.input_registers;
  layout.registers = count_registers(family, config);
  layout.early_inputs = config.accumulators() <= 32 && inputs <= 32;
  if (layout.early_inputs) layout.registers += inputs + demands.constant_registers;
  const int finishing = config.accumulators() + 40 + 24 * demands.reductions +
                        2 * (demands.constant_registers + demands.input_registers);
  layout.registers = std::max(layout.registers, finishing);
  if (layout.registers > kMostRegisters) return false;

  const int threads = nearest_architecture(family.gpu.architecture).threads;
  const int block_registers = config.threads() * static_cast<int>(round_up(layout.registers, 8));
  layout.resident =
      std::min({kRegisterFile / block_registers, threads / config.threads(), kMostResident});
  const int allowed =
      std::min(kRegisterFile / (config.threads() * layout.resident), kMostRegisters);
  layout.inputs_ahead = layout.early_inputs || inputs == 0
                            ? lines
                            : std::min((allowed - finishing) / demands.input_registers + 1, lines);
  return true;
}

/// As merge.cuh and the finishers use it.
int scratch_bytes(const Demands& demands, const Config& config, const Layout& layout) {
  const int warps = config.group_warps();
  const int merged = (config.groups - 1) * warps * 32 * config.accumulators() * 4;
  if (demands.reductions > 0) return warps * (demands.reductions * config.columns + 1) * 8;
  return merged + (layout.unaligned ? warps * 8 * 36 * 4 : 0);
}

/// Takes as many slots as leave room for the most blocks, but gives up blocks to have three.
bool size_ring(const Family& family, const Config& config, Layout& layout) {
  const Gpu& gpu = family.gpu;
  const int64_t turns = (layout.steps.bounds().hi - 1) / config.groups + 1;
  int most = gpu.architecture < 80 ? 2 : config.accumulators() <= 32 ? 5 : 4;
  // A patch's slot is refilled when the copies, which run ahead, reach the chunk after the next.
  if (config.gather == Gather::Patch && turns > int64_t{2} * layout.patch.chunk_steps)
    most = std::min(most, layout.patch.chunk_steps + 1);
  most = static_cast<int>(std::min<int64_t>(most, turns));
  const int patches = layout.patch.slots * layout.patch.bytes();
  const int ring_slot = config.groups * layout.slot_bytes;
  for (;; --layout.resident) {
    const int room = (gpu.shared_bytes + kReservedBytes) / layout.resident - kReservedBytes;
    layout.slots = std::min(most, (room - patches) / ring_slot);
    if (layout.slots >= std::min(most, 3) || layout.resident == 1) break;
  }
  layout.ahead = layout.slots == turns ? layout.slots : layout.slots - 1;
  const int scratch = scratch_bytes(family.demands, config, layout);
  layout.uses_scratch = scratch > 0;
  layout.shared_bytes = std::max(layout.slots * ring_slot + patches, scratch);
  return layout.ahead >= 1 && layout.shared_bytes <= gpu.shared_bytes;
}

void choose_order(const Family& family, const Config& config, Layout& layout) {
  const Product& product = family.product;
  // Every row of tiles reads all of B, which is free only while B stays in L2.
  const Size weights = product.columns * layout.steps * config.row_bytes;
  if (weights.bounds().hi > family.gpu.cache_bytes / 4) layout.band = 8;
  // L2 holds the end of what the kernel ahead wrote. Go forwards only if the product adds a
  // residual and widens: the products before and after it read that residual backwards.
  layout.backwards = family.demands.input_registers == 0 ||
                     !provably(less_than(product.channels, product.columns));
}

}  // namespace

std::optional<Layout> lay_out(const Family& family, const Config& config) {
  const Product& product = family.product;
  Layout layout;
  layout.steps = ceil_div(tap_pieces(product, config) * product.taps(), config.step_pieces());
  if (config.gather == Gather::Patch && !lay_out_patch(product, config, layout))
    return std::nullopt;
  if (config.gather == Gather::Pixels && !fits_in_a_word(product.window)) return std::nullopt;
  layout.unaligned = family.demands.unaligned && family.demands.reductions == 0;
  layout.paired = family.demands.pairs_runs && product.weights && config.columns % 64 == 0;
  size_slots(product, config, layout);
  if (!plan_registers(family, config, layout) || !size_ring(family, config, layout))
    return std::nullopt;
  choose_order(family, config, layout);
  return layout;
}

int blocks_that_fit(int most, int shared_bytes) {
  return (most + kReservedBytes) / (shared_bytes + kReservedBytes);
}

std::vector<matrix::Tap> patch_taps(const Product& product, const Config& config,
                                    const Patch& patch) {
  const ir::Window& window = product.window;
  std::vector<matrix::Tap> taps;
  for (int y = 0; y < folded_height(product, config); ++y) {
    for (int x = 0; x < window.kernel[0]; ++x) {
      const int64_t across = x * window.dilations[0];
      const int64_t in_row =
          across % window.strides[0] * patch.plane_width + across / window.strides[0];
      const int64_t offset = y * window.dilations[1] * patch.row_pitch + in_row * patch.pixel_pitch;
      taps.push_back({x, y, static_cast<int>(offset)});
    }
  }
  return taps;
}

Shape field_bits(const ir::Window& window) {
  Shape bits;
  for (const int64_t extent : window.kernel)
    bits.push_back(static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(extent))) + 1);
  return bits;
}

}  // namespace plumb::backend::cuda::mma
