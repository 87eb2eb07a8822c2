#pragma once

#include <optional>
#include <vector>

#include "backend/cuda/matrix/pack.h"
#include "backend/cuda/mma/config.h"

namespace plumb::backend::cuda::mma {

/// The rectangle of the image that a tile depends on, as it lies in shared memory.
struct Patch {
  int span_across = 1;  ///< In pixels.
  int span_down = 1;
  int plane_width = 1;  ///< The pixels of a row that are a whole number of strides apart.
  int pixel_pitch = 0;  ///< In bytes.
  int row_pitch = 0;
  int slots = 1;
  int chunk_steps = 1;  ///< That one chunk of channels takes, with all its taps.

  int bytes() const { return span_down * row_pitch; }
};

/// What follows from a configuration at any size: the use of shared memory and registers.
struct Layout {
  Size steps;  ///< Of one sum.
  Patch patch;
  int transposed_pitch = 0;  ///< Of a panel of a B whose columns are adjacent.
  int b_panel_bytes = 0;
  int slot_bytes = 0;
  int slots = 0;
  int ahead = 0;  ///< The steps that are copied before the first product; all, if this is `slots`.
  bool unaligned = false;  ///< The tile is finished by element.
  bool paired = false;     ///< It is finished two runs at a time.
  bool uses_scratch = false;
  int shared_bytes = 0;

  int registers = 0;          ///< Roughly.
  int resident = 1;           ///< The blocks that a multiprocessor is to hold.
  bool early_inputs = false;  ///< The epilogue's loads start before the main loop.
  int inputs_ahead = 0;       ///< Runs of one row that the epilogue loads before their turn.
  int band = 1;               ///< Rows of tiles that are worked through together.
  bool backwards = false;     ///< The last rows go first.
};

/// Nothing if it does not fit a multiprocessor.
std::optional<Layout> lay_out(const Family& family, const Config& config);

/// The blocks that a multiprocessor has the shared memory for, if one block can have `most`.
int blocks_that_fit(int most, int shared_bytes);

/// A patch's taps in the order in which they are summed.
std::vector<matrix::Tap> patch_taps(const Product& product, const Config& config,
                                    const Patch& patch);

/// For each axis, the width of the two fields that PixelReader keeps for it.
Shape field_bits(const ir::Window& window);

}  // namespace plumb::backend::cuda::mma
