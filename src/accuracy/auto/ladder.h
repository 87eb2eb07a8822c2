#pragma once

#include <vector>

#include "quantize/mixer.h"

namespace plumb::accuracy {

/// What a format does for one group of layers, beside floats.
struct FormatEffect {
  quantization::Format format;
  double saving = 0;  ///< In milliseconds.
  double damage = 0;  ///< The square of the error that it adds. Those of different groups add up.
};

/// A mix, with the sums of its groups' effects.
struct Rung {
  quantization::Mix mix;
  double saving = 0;
  double damage = 0;
};

/// The mixes from all floats to the fastest, given each group's effects. Each rung changes the one
/// group that saves most time for its damage, so no other mix saves as much with less damage.
std::vector<Rung> make_ladder(const std::vector<std::vector<FormatEffect>>& effects);

}  // namespace plumb::accuracy
