#pragma once

#include "backend/cpu/tile/footprint.h"
#include "backend/cpu/tile/program.h"

namespace plumb::backend::cpu {

/// One thread's registers for running a program on tile after tile.
class Interpreter {
 public:
  /// Only takes pieces of `scratch`, so it also serves to measure them.
  Interpreter(const BoundProgram& bound, const Frame& frame, Scratch& scratch);

  /// The tile's first point, by axis. The caller sets them all.
  std::span<int64_t> origin() { return {origin_, bound_.extents.size()}; }

  /// Runs a node on a tile. Reduces and the accumulator are the caller's to set.
  void execute(int node, Extent tile);

  Plane& value(int node) { return values_[node]; }
  void* register_of(const Node& node) const;

 private:
  /// The linear part of a form, over the tile.
  struct Grid {
    int64_t first, row_stride, col_stride;
  };

  /// The part of the box that a kept value was computed for.
  struct Key {
    int64_t position = -1;
    Extent extent;
    bool operator==(const Key&) const = default;
  };

  bool is_kept(const Node& node) const;
  /// Whether a kept value is that of this tile too. If not, the caller must compute it.
  bool still_holds(const Node& node, Extent extent);
  /// Whether a value can stand as its reader's: outside the registers, or by handing over its own.
  bool pass_on(int position, const Node& reader);

  struct Room {
    void* data;
    int64_t stride;
  };
  /// Where a node's value goes: the place that it is stored in, or else its register.
  Room room_for(const Node& node, Extent varying, Extent extent) const;

  Grid grid_of(int form) const;
  Plane evaluate(int form, Extent extent, void* out) const;
  void locate(int form, Extent extent);
  /// False if no point passes.
  bool apply_mask(const Node& node, Extent extent);

  Plane load(const Node& node, Extent extent);
  Plane resolve_indices(const Node& node, Extent extent);
  Plane map(const Node& node, Extent extent);
  Plane convert(const Node& node, Extent extent);
  void store(const Node& node, Extent extent);

  const BoundProgram& bound_;
  const std::vector<Node>& nodes_;
  const Frame& frame_;
  int64_t point_bytes_;
  int64_t row_bytes_;
  int64_t kept_bytes_;
  int64_t* origin_;
  Plane* values_;
  std::byte** places_;  ///< Where each point register is now.
  Key* keys_;
  std::byte* point_registers_;
  std::byte* row_registers_;
  std::byte* kept_registers_;
  std::byte* spare_;
  Footprint footprint_;
};

}  // namespace plumb::backend::cpu
