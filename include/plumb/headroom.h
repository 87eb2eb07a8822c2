#pragma once

#include <string>
#include <vector>

#include "plumb/engine.h"

namespace plumb {

struct HeadroomResult {
  Engine engine;
  /// The globs of the nodes that were put in fp32. They end the engine's node_precisions.
  std::vector<std::string> widened;
  /// False if the options and the model's types ask for no fp16.
  bool uses_fp16 = false;
  /// How many plans the inputs needed beside those that build() compiles.
  int further_plans = 0;
};

/// Builds with fp32 wherever a tensor that would be stored in fp16 overflows on one of the
/// `inputs`, or comes within a factor of four of doing so. The engine has every plan that they
/// need.
PLUMB_API HeadroomResult build_with_headroom(const Model& model, const BuildOptions& options,
                                             const std::vector<Tensors>& inputs,
                                             const Monitor& monitor = {});

}  // namespace plumb
