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
      if (strides[axis] == 1 && bound.extents[axis] >= 4) return axis;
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

void tile_points(BoundProgram& bound, const std::vector<int>& kept) {
  constexpr int64_t kSquareSide = 64;
  const auto extent = [&](int i) { return bound.extents[kept[i]]; };
  bound.col_axis = kept[0];
  if (extent(0) < kShortRow && extent(1) >= 2 * kShortRow) {
    set_tile(bound, kept[0], kept[1], kSquareSide, kTileElements);
  } else if (const auto axis = transposed_axis(bound)) {
    set_tile(bound, *axis, kept[0], kSquareSide, kTileElements);
  } else {
    set_tile(bound, kept[1], kept[0], kTileElements, kTileElements);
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
  const int64_t length = bound.extents[reduced[0]];
  if (kept[0] == spare || (reduced[0] > kept[0] && length >= kShortRow)) {
    const bool stacked = reduced[1] != spare && length < kTileElements / 8;
    set_tile(bound, stacked ? reduced[1] : kept[0], reduced[0], kLargeTile,
             stacked ? kLargeTile : kTileElements);
  } else if (reduced[1] != spare && length < 2 * kShortRow) {
    // Small windows: one whole tile of results takes in one position of the window at a time.
    set_tile(bound, kept[1], kept[0], kTileElements, kTileElements);
  } else {
    set_tile(bound, reduced[0], kept[0], 64, kLargeTile);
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
