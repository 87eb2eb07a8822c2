#pragma once

#include "hopper/tiles.cuh"

// Where each accumulator belongs in the result. A thread ends up with runs of eight neighbouring
// columns, and a quad with 32.
namespace hopper {

struct Place {
  Epilogue::Row row;
  bool in_range;
};

// The row that quad `quad` has in line `line` of the team's warp `warp`. In a folded patch the
// lanes of a quad have four output rows, in the place of four runs of columns.
DEVICE Place locate(const Sizes& sizes, const Epilogue& epilogue, const Tile& tile, u32 warp,
                    u32 line, u32 quad = threadIdx.x % 32 / 4) {
  const u32 block = warp / 4 * kBlocks + line / 2;
  const u32 eight = warp % 4 * 2 + line % 2;
  const bool real = !kShareB || !kBatched || tile.batch < sizes.batches;
  if constexpr (kPatch) {
    const uint3 origin = tile.origin(sizes);
    const u32 x = origin.x + (kLine ? block * 8 + eight : block % kBlocksAcross) * 8 + quad;
    const u32 down = (block / kBlocksAcross * 8 + eight) * kFold + threadIdx.x % kFold;
    const u32 y = origin.y + (kLine ? 0 : down);
    const u32 pixel = (origin.z * sizes.output[1] + y) * sizes.output[0] + x;
    return {epilogue.row(tile.batch * sizes.rows + pixel),
            real && x < sizes.output[0] && y < sizes.output[1]};
  } else {
    const u32 row = tile.index * kTileRows + block * 64 + eight * 8 + quad;
    return {epilogue.row(tile.batch * sizes.rows + row), real && row < sizes.rows};
  }
}

}  // namespace hopper

namespace matrix {
using namespace hopper;
}
