#include "backend/cpu/tile/tiling.h"

namespace plumb::backend::cpu {
namespace {

/// Shorter rows leave vectors mostly empty.
constexpr int64_t kShortRow = 8;
constexpr int64_t kWidestVector = 16;

/// The kept or the reduced axes that are not of extent 1, fastest first, and then two spare ones.
std::vector<int> long_axes(const BoundProgram& bound, bool reduced) {
  std::vector<int> axes;
  for (int axis = bound.spare_axis(); axis-- > 0;) {
    if (bound.extents[axis] != 1 && bound.is_reduced(axis) == reduced) axes.push_back(axis);
  }
  axes.insert(axes.end(), 2, bound.spare_axis());
  return axes;
}

/// A kept axis along which some buffer is contiguous, though it is not along the columns.
std::optional<int> transposed_axis(const BoundProgram& bound) {
  for (const Node& node : bound.program.nodes) {
    if (node.kind != Node::Kind::Load && node.kind != Node::Kind::Store) continue;
    const int64_t* strides = bound.strides(node.form);
    if (std::abs(strides[bound.col_axis]) < kShortRow) continue;
    for (int axis = 0; axis < bound.spare_axis(); ++axis) {
      if (strides[axis] == 1 && bound.extents[axis] >= 4 && !bound.is_reduced(axis)) return axis;
    }
  }
  return std::nullopt;
}

void set_tile(BoundProgram& bound, int row_axis, int col_axis, int64_t widest, int64_t elements) {
  bound.row_axis = row_axis;
  bound.col_axis = col_axis;
  const int64_t rows = std::max<int64_t>(bound.extents[row_axis], 1);
  widest = std::max(widest, elements / rows / kWidestVector * kWidestVector);
  bound.tile.cols = even_piece(bound.extents[col_axis], widest, kWidestVector);
  bound.tile.rows = even_piece(rows, std::max<int64_t>(elements / bound.tile.cols, 1));
}

/// The fastest of `axes` that has `enough` elements, or else the longest; never `taken`.
int long_enough(const BoundProgram& bound, const std::vector<int>& axes, int taken,
                int64_t enough) {
  int best = bound.spare_axis();
  for (const int axis : axes) {
    if (axis == taken) continue;
    if (bound.extents[axis] >= std::max<int64_t>(enough, 2)) return axis;
    if (bound.extents[axis] > bound.extents[best]) best = axis;
  }
  return best;
}

/// An axis of rows that makes a tile large enough to hide the cost of interpreting it.
int rows_for(const BoundProgram& bound, const std::vector<int>& axes, int col_axis) {
  return long_enough(bound, axes, col_axis,
                     kTileElements / 4 / std::max<int64_t>(bound.extents[col_axis], 1));
}

void tile_points(BoundProgram& bound, const std::vector<int>& kept) {
  constexpr int64_t kSquareSide = 64;
  const int cols = bound.col_axis = long_enough(bound, kept, -1, kShortRow);
  if (cols != kept[0]) {
    set_tile(bound, kept[0], cols, kSquareSide, kTileElements);
  } else if (const auto axis = transposed_axis(bound)) {
    set_tile(bound, *axis, cols, kSquareSide, kTileElements);
  } else {
    set_tile(bound, rows_for(bound, kept, cols), cols, kTileElements, kTileElements);
  }
}

}  // namespace

void choose_tile(BoundProgram& bound) {
  const std::vector<int> kept = long_axes(bound, false);
  const std::vector<int> reduced = long_axes(bound, true);
  const int spare = bound.spare_axis();
  if (reduced[0] == spare) return tile_points(bound, kept);

  // A row that fits one tile is read once, not once for each pass, so it may take more room.
  constexpr int64_t kLargeTile = 2 * kTileElements;
  const auto extent = [&](int axis) { return bound.extents[axis]; };
  const int longest = long_enough(bound, reduced, -1, 2 * kShortRow);
  if (kept[0] == spare || (reduced[0] > kept[0] && extent(reduced[0]) >= kShortRow)) {
    const int cols = long_enough(bound, reduced, -1, kShortRow);
    const bool stacked = reduced[1] != spare && extent(cols) < kTileElements / 8;
    set_tile(bound, rows_for(bound, stacked ? reduced : kept, cols), cols, kLargeTile,
             stacked ? kLargeTile : kTileElements);
  } else if (reduced[1] != spare && extent(longest) < 2 * kShortRow) {
    // Small windows: one whole tile of results takes in one position of the window at a time.
    tile_points(bound, kept);
  } else {
    set_tile(bound, longest, long_enough(bound, kept, -1, kShortRow), 64, kLargeTile);
  }
}

TileWalk::TileWalk(const BoundProgram& bound, bool reduced) : bound_(bound) {
  for (int axis = bound.spare_axis(); axis-- > 0;) {
    if (bound.is_reduced(axis) != reduced || bound.extents[axis] == 1) continue;
    const int64_t step = axis == bound.col_axis   ? bound.tile.cols
                         : axis == bound.row_axis ? bound.tile.rows
                                                  : 1;
    axes_.push_back({axis, step, divide_up(std::max<int64_t>(bound.extents[axis], 0), step)});
    count_ *= axes_.back().tiles;
  }
}

void TileWalk::seek(int64_t i, std::span<int64_t> origin, Extent& tile) const {
  for (const Axis& axis : axes_) {
    const int64_t start = i % axis.tiles * axis.step;
    i /= axis.tiles;
    origin[axis.id] = start;
    const int64_t length = std::min(axis.step, bound_.extents[axis.id] - start);
    if (axis.id == bound_.col_axis) tile.cols = length;
    if (axis.id == bound_.row_axis) tile.rows = length;
  }
}

}  // namespace plumb::backend::cpu
