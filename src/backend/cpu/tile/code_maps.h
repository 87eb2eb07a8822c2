#pragma once

#include <optional>
#include <vector>

#include "backend/cpu/simd/plane.h"
#include "plan/kernel/kernel.h"

namespace plumb::backend::cpu {

/// The instructions that quantise, dequantise or widen codes, as one pass over a tile.
struct JoinedMap {
  /// An instruction's position, or -1 for a step that is left out and a number that has no effect.
  struct Operand {
    int position = -1;
    float otherwise = 0;
  };

  MapFunction map = nullptr;
  std::vector<Operand> args;
  std::vector<int> parts;  ///< The earlier instructions that it does too. No others read them.
};

/// The map that gives the value of each instruction, where there is one. It gives the same bits.
std::vector<std::optional<JoinedMap>> join_code_maps(const plan::Kernel& kernel);

}  // namespace plumb::backend::cpu
