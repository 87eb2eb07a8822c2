#pragma once

#include <optional>
#include <vector>

#include "backend/cuda/hopper/config.h"
#include "backend/cuda/matrix/pack.h"

namespace plumb::backend::cuda::hopper {

inline constexpr int kMaxDepth = 30;  ///< Slots to a ring; the barriers of two fit in 1 KiB.

/// How a tile gets from the accumulators to the epilogue; each has a file of its name.
enum class Finisher : uint8_t { WholeTile, SplitTile, UnalignedTile };

using matrix::Tap;

/// What follows from a configuration at any size: the use of shared memory and registers.
///
/// A step of the main loop takes one slot of A and `slots_per_step` slots of B. A slot of B is made
/// of panels, each with `panel_terms` terms of the sum for all of the tile's columns.
struct Layout {
  int barrier_bytes = 0;
  int a_slot_bytes = 0;
  int a_load_bytes = 0;
  int a_group_bytes = 0;  ///< From eight rows to the next eight.
  int slices = 0;         ///< Of 32 bytes of each row, to a step.
  int panel_terms = 0;
  int panels_per_slot = 1;
  int slots_per_step = 1;
  int b_slot_bytes = 0;
  int scratch_bytes = 0;
  Finisher finisher = Finisher::WholeTile;
  bool paired = false;  ///< As the Epilogue.

  int plane_width = 1;  ///< Of a patch, in pixels.
  int plane_height = 1;
  int pieces = 1;  ///< The copies, side by side, that fill a plane.

  int threads = 0;
  int consumer_registers = 0;
  int producer_registers = 0;  ///< 0 where warps keep the registers that they start with.
  int transform_groups =
      0;  ///< Warpgroups that apply the prologue, each to its share of the slots.
  int transform_registers = 0;
  int inputs_ahead = 0;              ///< Runs of one row that the epilogue loads before their turn.
  bool prefetches_residual = false;  ///< As far as L2, for the sake of the other runs.
  bool skips_padding = false;        ///< A tile leaves out the window's rows that meet only that.
  int band = 1;                      ///< Rows of tiles that are worked through together.
  bool backwards = false;            ///< The last rows go first.
};

/// Nothing if it does not fit a multiprocessor or a tensor map.
std::optional<Layout> lay_out(const Product& product, const Config& config, const Demands& demands);

/// A patch's taps in the order in which they are summed, which is that of their offsets.
std::vector<Tap> patch_taps(const Product& product, const Config& config, const Layout& layout);

/// The corners of the box in which a window's first tap moves, relative to the image's own.
Shape lower_corner(const ir::Window& window);
Shape upper_corner(const ir::Window& window);

}  // namespace plumb::backend::cuda::hopper
