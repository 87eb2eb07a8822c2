#include "backend/cuda/hopper/layout.h"

#include <algorithm>

namespace plumb::backend::cuda::hopper {
namespace {

constexpr int kSwizzleSpan = 1024;
constexpr int kLongestBox = 256;
/// Each of 128 threads has one word of bits that say which of its vectors of a box are real.
constexpr int kMostTransformedBytes = 128 * 32 * 16;

int whole_spans(int64_t bytes) { return static_cast<int>(round_up(bytes, kSwizzleSpan)); }

int folded_height(const Product& product, const Config& config) {
  return static_cast<int>(product.window.kernel[1] + (config.fold - 1) * product.window.strides[1]);
}

bool lay_out_rows(const Product& product, const Config& config, Layout& layout) {
  const int chunk_bytes = config.chunk * product.element_bytes();
  layout.a_slot_bytes = layout.a_load_bytes = config.boxes * config.rows() * chunk_bytes;
  layout.a_group_bytes = 8 * chunk_bytes;
  layout.slices = config.boxes * chunk_bytes / 32;
  layout.panels_per_slot = config.boxes;
  layout.panel_terms = config.chunk;
  return config.rows() <= kLongestBox;
}

bool lay_out_patch(const Product& product, const Config& config, Layout& layout) {
  const ir::Window& window = product.window;
  const int chunk_bytes = config.chunk * product.element_bytes();
  const auto planes = static_cast<int>(window.strides[0]);
  const auto down = static_cast<int>(window.strides[1]);
  layout.plane_width =
      config.width() + static_cast<int>((window.kernel[0] - 1) * window.dilations[0]) / planes;
  layout.plane_height = (config.height() - 1) * down + 1 +
                        static_cast<int>((window.kernel[1] - 1) * window.dilations[1]);
  if (config.line) {
    // Each piece starts where the swizzle's pattern does.
    layout.pieces = static_cast<int>(divide_up(layout.plane_width, kLongestBox / planes / 8 * 8));
    layout.plane_width = static_cast<int>(round_up(layout.plane_width, int64_t{8} * layout.pieces));
  }
  const int row_bytes = layout.plane_width * chunk_bytes;
  layout.a_load_bytes = planes * layout.plane_height * row_bytes;
  layout.a_slot_bytes = planes * whole_spans(int64_t{layout.plane_height} * row_bytes);
  layout.a_group_bytes = config.line ? 8 * chunk_bytes : row_bytes * down * config.fold;
  const int64_t taps = window.kernel[0] * folded_height(product, config);
  layout.slices = static_cast<int>(divide_up(taps * chunk_bytes, 32));

  // Slots long enough that their barriers cost little, even where products are narrow; but four
  // should fit beside a patch for each stage that it goes through.
  const int patches = config.transforms ? 3 : 2;
  layout.panel_terms = 128 / product.element_bytes();
  const auto panels = static_cast<int>(divide_up(layout.slices, 4));
  int longest = std::min(24 * 1024, (224 * 1024 - patches * layout.a_slot_bytes) / 4);
  if (sums_in_parts(product)) longest = std::min(longest, kLongestPart * config.columns);
  for (int count = 2; count * config.columns * 128 <= longest; ++count)
    if (panels % count == 0) layout.panels_per_slot = count;
  layout.slots_per_step = panels / layout.panels_per_slot;
  return layout.plane_width / layout.pieces * planes <= kLongestBox &&
         layout.plane_height <= kLongestBox && layout.slices * config.blocks <= 512;
}

/// With a wide dilation, as in atrous pyramids, a third of the window may lie outside the image.
/// Blocks that share B must take the same steps, and each block of a split sum at least one.
bool skips_padding(const Product& product, const Config& config) {
  constexpr int64_t kLeastPadding = 8;
  if (config.gather != Gather::Pixels || config.share == Share::B) return false;
  const ir::Window& window = product.window;
  const int64_t chunks =
      divide_up(product.summed_channels(config.columns).constant(), config.chunk);
  return window.pads_before.back() >= kLeastPadding && window.kernel.back() > 1 &&
         product.taps() / window.kernel.back() * chunks >= int64_t{config.boxes} * config.split;
}

/// The sizes are those of what each finisher keeps in shared memory.
void choose_finisher(const Config& config, const Demands& demands, Layout& layout) {
  const int64_t warps = int64_t{4} * config.warpgroups();
  if (config.split > 1) {
    layout.finisher = Finisher::SplitTile;
    const int pieces = config.rows() * config.columns / 256;
    layout.scratch_bytes = whole_spans(round_up(pieces, config.split) * 256 * 4);
  } else if (demands.reductions > 0) {
    layout.scratch_bytes = whole_spans(warps * (demands.reductions * config.columns + 1) * 8);
  } else if (demands.unaligned) {
    layout.finisher = Finisher::UnalignedTile;
    layout.scratch_bytes = whole_spans(warps * 8 * 36 * 4);
  }
}

/// Each scheduler has a quarter of the registers, for its share of the warps.
int starting_registers(const Config& config, const Layout& layout) {
  const auto warps =
      static_cast<int>(divide_up(int64_t{layout.threads} / 32 * config.occupancy, 4));
  return 512 / warps / 8 * 8;
}

void divide_registers(const Config& config, Layout& layout) {
  const int consumers = config.warpgroups();
  const int workers = consumers + layout.transform_groups;
  if (config.occupancy > 1 || consumers == 1) {
    layout.threads = 128 * workers + 64;
    layout.consumer_registers = std::min(168, starting_registers(config, layout));
    return;
  }
  // The producers' whole warpgroup gives up what it does not need.
  layout.threads = 128 * (workers + 1);
  layout.producer_registers = workers == 2 ? 40 : 32;
  layout.transform_registers = config.transforms ? 88 - 8 * layout.transform_groups : 0;
  const int pool = starting_registers(config, layout) * (workers + 1);
  layout.consumer_registers =
      (pool - layout.producer_registers - layout.transform_groups * layout.transform_registers) /
      consumers / 8 * 8;
}

bool plan_early_loads(const Product& product, const Config& config, const Demands& demands,
                      Layout& layout) {
  // For addresses, the constants of two runs, and the values in hand.
  constexpr int kWorking = 40;
  int working = kWorking + 24 * demands.reductions;
  // Codes have a scale for each column, and often a correction, besides the bias.
  working += std::max(2 * demands.constant_registers - (product.element_bytes() == 1 ? 24 : 32), 0);
  if (layout.paired) working += 2 * config.blocks * demands.input_registers;
  // A part's sums are live in the main loop, where the constants of only one run are.
  if (sums_in_parts(product))
    working = std::max(working, config.columns / 2 + 16 + demands.constant_registers);
  const int spare =
      layout.consumer_registers - config.accumulators() - working - demands.input_registers;
  const int lines = config.accumulators() / 8;
  layout.inputs_ahead = demands.input_registers == 0
                            ? lines
                            : std::clamp((spare - 4) / demands.input_registers, 1, lines);
  return spare >= 0;
}

/// One warpgroup is slower to transform a small slot than the tensor cores are to multiply it. So
/// there are two, if they leave the consumers enough registers.
bool assign_warps(const Product& product, const Config& config, const Demands& demands,
                  Layout& layout) {
  constexpr int kSmallSlotBytes = 32 * 1024;
  constexpr int kRegistersBesideProduct = 26;
  const auto fits = [&](int transform_groups) {
    layout.transform_groups = transform_groups;
    divide_registers(config, layout);
    // The assembler fits each wgmma to the registers that a thread starts with.
    return config.columns / 2 + kRegistersBesideProduct <= starting_registers(config, layout) &&
           plan_early_loads(product, config, demands, layout);
  };
  if (!config.transforms) return fits(0);
  return (config.occupancy == 1 && layout.a_slot_bytes <= kSmallSlotBytes && fits(2)) || fits(1);
}

}  // namespace

std::optional<Layout> lay_out(const Product& product, const Config& config,
                              const Demands& demands) {
  Layout layout;
  const bool addressable = config.gather == Gather::Patch ? lay_out_patch(product, config, layout)
                                                          : lay_out_rows(product, config, layout);
  if (config.transforms && layout.a_slot_bytes > config.boxes * kMostTransformedBytes)
    return std::nullopt;
  layout.barrier_bytes = (config.transforms ? 2 : 1) * kSwizzleSpan;
  choose_finisher(config, demands, layout);
  layout.paired = demands.pairs_runs && layout.finisher == Finisher::WholeTile && product.weights &&
                  config.columns % 64 == 0;
  if (!addressable || !assign_warps(product, config, demands, layout)) return std::nullopt;
  layout.b_slot_bytes =
      layout.panels_per_slot * config.columns * layout.panel_terms * product.element_bytes();

  layout.skips_padding = skips_padding(product, config);

  const Size summed = product.summed_channels(config.columns) * product.taps();
  // With a short sum, the producer is so many tiles ahead that L2 could not keep their residuals.
  layout.prefetches_residual =
      demands.residual && config.gather != Gather::Patch && config.split == 1 &&
      layout.inputs_ahead < config.accumulators() / 8 && summed.bounds().lo >= 256;

  // Every row of tiles reads all of B, which is free only while B stays in L2.
  constexpr int64_t kCachedBytes = 12 << 20;
  const Size weights = product.columns * summed;
  if (weights.bounds().hi > kCachedBytes / product.element_bytes()) layout.band = 8;
  // L2 holds the end of what the kernel ahead went through, and generated kernels go forwards. But
  // a product that widens onto a residual stands between two of ours, which read and will read it.
  layout.backwards =
      demands.input_registers == 0 || !provably(less_than(product.channels, product.columns));
  return layout;
}

std::vector<Tap> patch_taps(const Product& product, const Config& config, const Layout& layout) {
  const ir::Window& window = product.window;
  const int64_t planes = window.strides[0];
  std::vector<Tap> taps;
  for (int y = 0; y < folded_height(product, config); ++y) {
    for (int x = 0; x < window.kernel[0]; ++x) {
      const int64_t across = x * window.dilations[0];
      const int64_t pixel = y * window.dilations[1] * layout.plane_width + across / planes;
      const int64_t plane = across % planes * (layout.a_slot_bytes / planes);
      taps.push_back(
          {x, y, static_cast<int>(plane + pixel * config.chunk * product.element_bytes())});
    }
  }
  std::ranges::sort(taps, {}, &Tap::offset);
  return taps;
}

Shape lower_corner(const ir::Window& window) {
  Shape corner = window.pads_before;
  for (int64_t& offset : corner) offset = -offset;
  return corner;
}

Shape upper_corner(const ir::Window& window) {
  Shape corner = window.pads_after;
  for (size_t axis = 0; axis < corner.size(); ++axis)
    corner[axis] -= (window.kernel[axis] - 1) * window.dilations[axis];
  return corner;
}

}  // namespace plumb::backend::cuda::hopper
