#pragma once

#include "backend/cuda/tactic.h"

/// How the persistent kernel shares out a layer. persistent.cuh says what the parts are.
namespace plumb::backend::cuda::recurrent {

enum class Exchange : uint8_t { Block, Cluster, Grid };

struct Tiling {
  Exchange exchange = Exchange::Block;
  int blocks = 1;  ///< Of a team.
  int units = 8;
  int samples = 1;
  bool warpwise = false;
  int row_warps = 1;
  int tiles = 1;
  int depth_warps = 1;
  int shared_bytes = 0;
  double cycles = 0;  ///< A guess, for one step.

  int threads() const { return warpwise ? 32 * row_warps : 256; }
};

/// For each size of team and each number of samples, the best that fits the GPU, if any does.
std::vector<Tiling> tilings(const plan::Recurrent& work, DType type, const Gpu& gpu);

}  // namespace plumb::backend::cuda::recurrent
