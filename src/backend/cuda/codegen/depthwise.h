#pragma once

#include "backend/cuda/codegen/recipe.h"

namespace plumb::backend::cuda::codegen {

/// How depthwise.cuh shares out its work.
struct DepthwiseTiling {
  int width = 1;  ///< Channels in a thread's vector.
  int down = 1;   ///< Outputs in a thread's tile.
  int across = 1;
  int slots = 1;  ///< Vectors in a block.
  int team = 1;   ///< Tiles in a block.
  int ahead = 1;  ///< Rows of inputs in flight.
  bool operator==(const DepthwiseTiling&) const = default;
};

/// For a problem that depthwise() has recipes for.
Recipe depthwise_recipe(const Problem& problem, const DepthwiseTiling& tiling);

}  // namespace plumb::backend::cuda::codegen
