#include "backend/cuda/mma/config.h"

#include <fmt/core.h>

#include <bit>

namespace plumb::backend::cuda::mma {
namespace {

constexpr Tiling kTilings[] = {
    // Large warps read the least shared memory for each product.
    {4, 64, 2, 4},
    {4, 64, 4, 2},
    {4, 64, 2, 2},
    {4, 64, 4, 1},
    // Other sizes leave fewer multiprocessors idle in the last round of tiles.
    {3, 64, 2, 2},
    {3, 64, 4, 1},
    {2, 96, 4, 2},
    {2, 96, 4, 1},
    // With half the accumulators, one block's epilogue hides behind the main loops of others.
    {2, 64, 4, 2},
    {2, 64, 4, 1},
    {2, 64, 2, 2},
    {4, 32, 4, 1},
    {1, 96, 4, 1},
    {2, 32, 4, 1},
    {2, 32, 2, 2},
    {1, 32, 4, 1},
    // Few rows make few tiles, so more warps have to share each.
    {2, 64, 2, 2, 2},
    {2, 32, 2, 2, 2},
    {2, 32, 2, 1, 4},
    {2, 32, 1, 2, 4},
    {1, 32, 2, 1, 4},
    {1, 32, 1, 2, 4},
};

/// Its tiles waste little, or are the narrowest that cover the product.
bool suits(const Config& config, const Product& product) {
  const int columns = config.tile_columns();
  if (!config.tensor_cores && config.accumulators() > 64) return false;
  if (!std::has_single_bit(static_cast<unsigned>(columns)) &&
      (product.transposed_b || !product.columns.is_constant()))
    return false;
  if (!product.columns.is_constant()) return true;
  const int64_t needed = round_up(product.columns.constant(), 32);
  return round_up(needed, columns) * 4 <= needed * 5;
}

/// Adds `config`, whole and with its sums split over blocks.
void add_sums(Config config, const Family& family, std::vector<Config>& to) {
  const int64_t pieces = (tap_pieces(family.product, config) * family.product.taps()).bounds().hi;
  const int64_t steps = (pieces - 1) / config.step_pieces() + 1;
  const bool reduces = family.demands.reductions > 0;
  if (config.groups > 1 && (reduces || steps < config.groups)) return;
  // Long steps have fewer barriers, and short ones leave room for more blocks.
  const bool wasteful = pieces < 32 && round_up(pieces, 8) > round_up(pieces, 4);
  const bool small = config.accumulators() <= 32 || config.groups > 1;
  if (config.row_bytes == 128 ? wasteful : small && !wasteful && family.gpu.architecture >= 80)
    return;
  to.push_back(config);
  config.split = true;
  if (!reduces && steps >= int64_t{4} * config.groups && config.group_warps() <= 4)
    to.push_back(config);
}

void add_patches(Config config, const Family& family, std::vector<Config>& to) {
  const Product& product = family.product;
  const int64_t pieces = tap_pieces(product, config).constant();
  config.gather = Gather::Patch;
  config.patch_width = config.tile_rows() >= 256 ? 16 : 8;
  // A stride makes the patch larger, so that fewer of its channels fit.
  const int area = static_cast<int>(element_count(product.window.strides));
  config.chunk_pieces = static_cast<int>(
      std::bit_floor(static_cast<unsigned>(std::clamp(16 / area, 1, config.step_pieces()))));
  while (round_up(pieces, config.chunk_pieces) * 4 > pieces * 5) config.chunk_pieces /= 2;
  to.push_back(config);
  // A few columns would leave most of each product unused.
  if (product.columns.constant() <= 8 && product.groups == 1 && family.demands.reductions == 0 &&
      product.window.dilations[1] == 1) {
    config.fold = 4;
    config.patch_width = 16;
    config.chunk_pieces = std::min(config.chunk_pieces, config.step_pieces() / 2);
    to.push_back(config);
  }
}

}  // namespace

std::string Config::name(const Product& product) const {
  constexpr const char* kGathers[] = {"", "-im2col", "-patch"};
  std::string text = fmt::format("{}{}-{}x{}x{}-w{}x{}", tensor_cores ? "mma" : "fma",
                                 kGathers[static_cast<int>(gather)], tile_rows(), tile_columns(),
                                 row_bytes / product.element_bytes(), team_warps, teams);
  if (groups > 1) text += fmt::format("x{}", groups);
  if (fold > 1) text += fmt::format("-fold{}", fold);
  return split ? text + "-split" : text;
}

std::vector<Config> configs_for(const Family& family, bool tensor_cores) {
  const Product& product = family.product;
  // Each of a patch's taps has its own entries in a table.
  const bool patches =
      product.window.kernel.size() == 2 && product.taps() > 1 && product.taps() <= 256;
  std::vector<Config> configs;
  for (const Tiling& tiling : kTilings) {
    Config config{tiling, tensor_cores, product.has_window() ? Gather::Pixels : Gather::Rows};
    if (!suits(config, product)) continue;
    for (const int row_bytes : {64, 128}) {
      config.row_bytes = row_bytes;
      add_sums(config, family, configs);
      if (patches && config.groups == 1) add_patches(config, family, configs);
    }
  }
  return configs;
}

}  // namespace plumb::backend::cuda::mma
