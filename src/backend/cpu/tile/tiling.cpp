#include "backend/cpu/tile/tiling.h"

namespace plumb::backend::cpu {
namespace {

/// Shorter rows leave vectors mostly empty.
constexpr int64_t kShortRow = 8;
constexpr int64_t kLongestKeptRow = 16 * kTileElements;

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

/// The ends of a kept axis, and between them where masks change, as at the seams of a concatenation
/// and the borders of a window. A tile that crosses none of these needs no mask.
std::vector<int64_t> seams_along(const BoundProgram& bound, int axis) {
  const int64_t extent = std::max<int64_t>(bound.extents[axis], 0);
  std::vector<int64_t> seams{0, extent};
  for (const Node& node : bound.program.nodes) {
    for (const Check& check : node.mask) {
      const int64_t* strides = bound.strides(check.form);
      bool own = strides[axis] != 0 && check.kind == Condition::Kind::NonNegative &&
                 bound.program.forms[check.form].extras.empty() && !bound.is_reduced(axis);
      int64_t least = bound.constant(check.form);
      for (int other = 0; own && other < bound.spare_axis(); ++other) {
        if (other == axis || strides[other] == 0) continue;
        own = bound.is_reduced(other);
        least += std::min<int64_t>(strides[other] * (bound.extents[other] - 1), 0);
      }
      if (!own) continue;
      const int64_t seam =
          strides[axis] > 0 ? divide_up(-least, strides[axis]) : least / -strides[axis] + 1;
      seams.push_back(std::clamp<int64_t>(seam, 0, extent));
    }
  }
  std::ranges::sort(seams);
  seams.erase(std::unique(seams.begin(), seams.end()), seams.end());
  // Tiles that are too small cost more than masks do.
  const int64_t parts = std::ssize(seams) - 1;
  if (parts > 1 && extent < parts * (axis == bound.col_axis ? kWidestVector : 4))
    return {0, extent};
  return seams;
}

int64_t longest_part(const BoundProgram& bound, int axis) {
  const std::vector<int64_t> seams = seams_along(bound, axis);
  int64_t longest = 1;
  for (size_t i = 1; i < seams.size(); ++i) longest = std::max(longest, seams[i] - seams[i - 1]);
  return longest;
}

void set_tile(BoundProgram& bound, int row_axis, int col_axis, int64_t widest, int64_t elements) {
  bound.row_axis = row_axis;
  bound.col_axis = col_axis;
  const int64_t rows = longest_part(bound, row_axis);
  widest = std::max(widest, elements / rows / kWidestVector * kWidestVector);
  bound.tile.cols = even_piece(longest_part(bound, col_axis), widest, kWidestVector);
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
  return long_enough(bound, axes, col_axis, kTileElements / 4 / longest_part(bound, col_axis));
}

/// Whether addresses are computed column by column, as in resizing and sampling. That costs as much
/// as many rows of arithmetic, unless the rows of a tile share it.
bool shares_column_indices(const BoundProgram& bound, int row_axis, int col_axis) {
  const TileProgram& program = bound.program;
  const auto varying_along = [&](int axis) {
    std::vector<bool> varies;
    for (const Node& node : program.nodes) {
      varies.push_back(
          (node.form >= 0 && bound.strides(node.form)[axis] != 0) ||
          std::ranges::any_of(node.reads, [&](int read) -> bool { return varies[read]; }));
    }
    return varies;
  };
  const std::vector<bool> by_row = varying_along(row_axis), by_col = varying_along(col_axis);
  bool found = false;
  for (const Form& form : program.forms) {
    for (const int extra : form.extras) {
      if (by_col[extra] && by_row[extra]) return false;
      found |= by_col[extra];
    }
  }
  return found;
}

/// The fastest kept axis whose rows would share the columns' addresses.
std::optional<int> sharing_axis(const BoundProgram& bound, const std::vector<int>& kept, int cols) {
  const auto found = std::ranges::find_if(kept, [&](int axis) {
    return axis != cols && axis != bound.spare_axis() && shares_column_indices(bound, axis, cols);
  });
  return found != kept.end() ? std::optional(*found) : std::nullopt;
}

/// A softmax over a vocabulary had better keep its exponentials in the second-level cache than
/// compute them twice, if there are enough rows for the threads to share.
bool keeps_long_rows(const BoundProgram& bound, int row_axis, int col_axis) {
  const auto is_exp = [](const Node& node) {
    return node.op == ir::ScalarOp::Exp && !node.per_row;
  };
  return bound.extents[col_axis] <= kLongestKeptRow && bound.extents[row_axis] >= 16 &&
         std::ranges::any_of(bound.program.nodes, is_exp);
}

/// A padded image of codes, with its few channels last. Tiles that held the channels would be three
/// to a line, two of them tiny, and would cost more than storing its bytes one by one does.
bool pads_short_pixels(const BoundProgram& bound, const std::vector<int>& kept) {
  const auto stores_wider = [](const Node& node) {
    return node.kind == Node::Kind::Store && byte_size(node.buffer.dtype) > 1;
  };
  return bound.col_axis == kept[1] && bound.extents[kept[2]] >= kShortRow &&
         seams_along(bound, bound.col_axis).size() > 2 &&
         std::ranges::none_of(bound.program.nodes, stores_wider);
}

void tile_points(BoundProgram& bound, const std::vector<int>& kept) {
  constexpr int64_t kSquareSide = 64;
  const int cols = bound.col_axis = long_enough(bound, kept, -1, kShortRow);
  if (cols != kept[0] && pads_short_pixels(bound, kept)) {
    set_tile(bound, kept[2], cols, kTileElements, 4 * kTileElements);
  } else if (cols != kept[0]) {
    set_tile(bound, kept[0], cols, kSquareSide, kTileElements);
  } else if (const auto rows = sharing_axis(bound, kept, cols)) {
    set_tile(bound, *rows, cols, 2 * kSquareSide, 2 * kTileElements);
  } else if (const auto axis = transposed_axis(bound)) {
    set_tile(bound, *axis, cols, kSquareSide, kTileElements);
  } else {
    set_tile(bound, rows_for(bound, kept, cols), cols, kTileElements, kTileElements);
  }
}

}  // namespace

void choose_tile_of_results(BoundProgram& bound) { tile_points(bound, long_axes(bound, false)); }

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
    const int64_t widest = keeps_long_rows(bound, kept[0], cols) ? kLongestKeptRow : kLargeTile;
    set_tile(bound, rows_for(bound, stacked ? reduced : kept, cols), cols, widest,
             stacked ? kLargeTile : kTileElements);
  } else if (extent(longest) < 2 * kShortRow &&
             (reduced[1] != spare || sharing_axis(bound, kept, kept[0]))) {
    // Small windows: one whole tile of results takes in one position of the window at a time.
    tile_points(bound, kept);
  } else {
    set_tile(bound, longest, long_enough(bound, kept, -1, kShortRow), 64, kLargeTile);
  }
}

TileWalk::TileWalk(const BoundProgram& bound, bool reduced) : bound_(bound) {
  for (int axis = bound.spare_axis(); axis-- > 0;) {
    if (bound.is_reduced(axis) != reduced || bound.extents[axis] == 1) continue;
    Axis& walk = axes_.emplace_back(Axis{axis, std::max<int64_t>(bound.extents[axis], 0), {}});
    if (axis == bound.col_axis || axis == bound.row_axis) {
      const int64_t step = axis == bound.col_axis ? bound.tile.cols : bound.tile.rows;
      int64_t start = 0;
      for (const int64_t seam : seams_along(bound, axis)) {
        for (; start < seam; start = std::min(start + step, seam)) walk.starts.push_back(start);
      }
      walk.tiles = std::ssize(walk.starts);
      walk.starts.push_back(start);
    }
    count_ *= walk.tiles;
  }
}

void TileWalk::seek(int64_t i, std::span<int64_t> origin, Extent& tile) const {
  for (const Axis& axis : axes_) {
    const int64_t place = i % axis.tiles;
    i /= axis.tiles;
    origin[axis.id] = axis.starts.empty() ? place : axis.starts[place];
    if (axis.starts.empty()) continue;
    (axis.id == bound_.col_axis ? tile.cols : tile.rows) =
        axis.starts[place + 1] - axis.starts[place];
  }
}

}  // namespace plumb::backend::cpu
