#include "backend/cuda/hopper/config.h"

#include <fmt/core.h>

namespace plumb::backend::cuda::hopper {
namespace {

/// A thread block's warpgroups, and the tiles that they have registers for.
struct WarpgroupLayout {
  int groups;
  int teams;
  int occupancy;
  int most_blocks;
  int least_accumulators;
  int most_accumulators;
};

constexpr WarpgroupLayout kWarpgroupLayouts[] = {
    {1, 1, 2, 2, 16, 64},   // Small enough to wait beside the kernel ahead.
    {2, 1, 2, 1, 16, 48},   //
    {1, 1, 1, 1, 16, 64},   // The same, with a deeper pipeline.
    {2, 1, 1, 2, 32, 192},  // The largest tiles, and so the least traffic.
    {3, 1, 1, 1, 48, 96},   //
    {1, 2, 1, 4, 32, 192},  // The epilogue is hidden behind the other team's main loop.
    {2, 2, 1, 2, 32, 64},   // Twice the warps, for epilogues that outlast the main loop.
    {1, 4, 1, 2, 16, 64},
};

/// Tiles of `columns` waste little, or are the narrowest that cover the product.
bool suits(int columns, const Product& product) {
  if (product.transposed_b && columns % 64 != 0) return false;
  if (!product.columns.is_constant()) return columns % 64 == 0;
  const int64_t unit = product.transposed_b ? 64 : 32;
  const int64_t needed = round_up(product.columns.constant(), unit);
  return round_up(needed, columns) * 8 <= needed * 9;
}

/// The channels that take 16 bytes.
int vector_of(const Product& product) { return 16 / product.element_bytes(); }

int chunk_for(const Product& product, const Config& config) {
  const Gather gather = config.gather;
  const int vector = vector_of(product);
  const int64_t vectors = divide_up(product.summed_channels(config.columns).bounds().hi, vector);
  if (gather == Gather::Patch && vectors == 1) return vector;
  if (vectors <= 4) return vector * (vectors <= 2 ? 2 : 4);
  // Without taps, so few channels leave the tensor cores idle anyway.
  const bool wasteful = round_up(vectors, 8) * 4 > round_up(vectors, 4) * 5;
  return vector * (gather != Gather::Rows && wasteful ? 4 : 8);
}

/// The copies of A that one sum takes, at most.
int64_t count_boxes(const Config& config, const Product& product) {
  const int64_t chunks =
      divide_up(product.summed_channels(config.columns).bounds().hi, config.chunk);
  return chunks * boxes_per_chunk(product, config);
}

/// A step has a cost of its own, which the products of a small box do not cover.
void add_steps(Config config, const Product& product, std::vector<Config>& to) {
  to.push_back(config);
  if (config.gather == Gather::Patch || !product.channels.is_constant()) return;
  const int64_t boxes = count_boxes(config, product);
  for (config.boxes = 2; config.boxes <= 4; ++config.boxes) {
    const int terms = config.chunk * config.boxes;
    const int work = config.rows() * config.columns * terms * product.element_bytes();
    const bool pays = sums_in_parts(product) ? terms <= kLongestPart : work <= 128 * 64 * 384;
    if (boxes % (int64_t{config.boxes} * config.split) == 0 && pays) to.push_back(config);
  }
}

/// Adds `config`, alone and in each kind of cluster that could pay.
void add_clusters(Config config, const Product& product, const Demands& demands,
                  std::vector<Config>& to) {
  add_steps(config, product, to);
  const int64_t boxes = count_boxes(config, product);
  if (config.teams == 1 && config.accumulators() <= 64 && config.blocks == 1 &&
      demands.reductions == 0) {
    for (const int split : {2, 3, 4, 6, 8}) {
      Config instance = config;
      instance.split = split;
      if (config.gather == Gather::Patch ? boxes % split == 0 : boxes >= 2 * split)
        add_steps(instance, product, to);
    }
  }
  const bool large = config.occupancy == 1 && config.rows() * config.columns >= 128 * 96;
  if (!large || !product.weights || product.channels.constant() * product.taps() < 256) return;
  config.share = Share::B;
  to.push_back(config);
  config.share = Share::A;
  if (config.gather != Gather::Patch && product.groups == 1 && !config.transforms &&
      divide_up(product.columns.constant(), config.columns) % 2 == 0)
    to.push_back(config);
}

void add_patches(Config config, const Product& product, const Demands& demands,
                 std::vector<Config>& to) {
  config.gather = Gather::Patch;
  config.chunk = chunk_for(product, config);
  const int blocks = config.blocks * config.groups;
  config.line = product.output[1] == 1 && product.window.kernel[1] == 1;
  config.blocks_across = blocks % 4 == 0 && !config.line ? 2 : 1;
  add_clusters(config, product, demands, to);
  // A stride makes the patch larger, so that fewer of its channels may fit.
  const int vector = vector_of(product);
  const int64_t area = product.window.strides[0] * product.window.strides[1];
  while (config.chunk > 2 * vector && config.chunk * area > 16 * vector) {
    config.chunk /= 2;
    add_clusters(config, product, demands, to);
  }
  // A few columns would leave most of each product unused.
  if (product.columns.constant() <= 8 && product.groups == 1 && demands.reductions == 0 &&
      product.window.dilations[1] == 1 && blocks != 3 && !config.line) {
    config.fold = 4;
    config.blocks_across = blocks;
    config.chunk = std::min(config.chunk, vector * (blocks > 2 ? 2 : 4));
    to.push_back(config);
  }
}

}  // namespace

std::string Config::name() const {
  constexpr const char* kGathers[] = {"", "-im2col", "-patch"};
  constexpr const char* kShares[] = {"", "-pair-a", "-pair-b"};
  std::string text = fmt::format("wgmma{}{}-{}x{}x{}-g{}t{}{}", transforms ? "-prologue" : "",
                                 kGathers[static_cast<int>(gather)], rows(), columns, chunk * boxes,
                                 groups, teams, kShares[static_cast<int>(share)]);
  if (split > 1) text += fmt::format("-split{}", split);
  if (fold > 1) text += fmt::format("-fold{}", fold);
  return occupancy > 1 ? text + "-light" : text;
}

std::vector<Config> configs_for(const Product& product, const Demands& demands, bool transforms) {
  std::vector<Config> configs;
  // Each of a patch's taps has its own entry in a table.
  const int64_t flat_taps = product.taps() / product.window_depth();
  const bool patches = flat_taps > 1 && flat_taps <= 256 && product.window.strides[0] <= 4;
  for (const WarpgroupLayout& layout : kWarpgroupLayouts) {
    for (int blocks = 1; blocks <= layout.most_blocks; ++blocks) {
      for (int columns = 32; columns <= 256; columns += 32) {
        Config config{.gather = product.has_window() ? Gather::Pixels : Gather::Rows,
                      .blocks = blocks,
                      .groups = layout.groups,
                      .teams = layout.teams,
                      .columns = columns,
                      .occupancy = layout.occupancy,
                      .transforms = transforms};
        config.chunk = chunk_for(product, config);
        if (config.accumulators() < layout.least_accumulators ||
            config.accumulators() > layout.most_accumulators || !suits(columns, product))
          continue;
        // Gathered for each tap, a pixel would be transformed as often.
        if (!transforms || !product.has_window()) add_clusters(config, product, demands, configs);
        if (patches) add_patches(config, product, demands, configs);
      }
    }
  }
  return configs;
}

}  // namespace plumb::backend::cuda::hopper
