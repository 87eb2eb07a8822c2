#pragma once

#include <vector>

#include "backend/cuda/matrix/product.h"

namespace plumb::backend::cuda::matrix {

/// A position in a window that a patch's fold has made taller.
struct Tap {
  int x = 0;
  int y = 0;
  int offset = 0;  ///< In bytes from the start of a slot, for the tile's first pixel.
};

/// How a main loop wants a constant B: as [panel][column][term of a panel], swizzled.
struct Panels {
  int columns = 0;      ///< Of a tile.
  int chunk = 0;        ///< Channels that are summed together.
  int panel_terms = 0;  ///< Of the sum, to a panel.
  int fold = 1;         ///< Output rows that one row of a patch's tile makes, side by side.
  /// A patch's, in the order of the sum, which then goes through them for each layer of the window,
  /// for each chunk in turn. If there are none, it goes through the chunks for each tap in turn.
  std::vector<Tap> taps;
  bool paired = false;  ///< For an Epilogue that is: a lane's runs are neighbours, two by two.
};

PackedConstant pack(const Product& product, const Panels& panels);

}  // namespace plumb::backend::cuda::matrix
