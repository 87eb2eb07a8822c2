#include "backend/cpu/tile/interpreter.h"

#include <array>
#include <utility>

#include "backend/cpu/tile/maps.h"

namespace plumb::backend::cpu {
namespace {

using Kind = Node::Kind;

/// Zero, and false, in every type.
constexpr uint64_t kZero = 0;

int64_t register_bytes(Extent extent) { return round_up(extent.count() * 8, kCacheLine); }

/// Whether a condition holds of every value in [lo, hi], or of none.
std::optional<bool> decided(Condition::Kind kind, int64_t lo, int64_t hi) {
  if (kind == Condition::Kind::NonNegative) {
    return lo >= 0 || hi < 0 ? std::optional(lo >= 0) : std::nullopt;
  }
  if (lo != hi && lo <= 0 && hi >= 0) return std::nullopt;
  return (lo == 0) == (kind == Condition::Kind::Zero);
}

/// Gives whether all are in [0, limit), as they nearly always are. It has no branches, so it
/// vectorises.
bool copy_below(const int64_t* from, int64_t limit, int64_t* to, int64_t count) {
  uint64_t signs = 0;
  for (int64_t c = 0; c < count; ++c) {
    const auto position = static_cast<uint64_t>(to[c] = from[c]);
    signs |= position | (static_cast<uint64_t>(limit - 1) - position);
  }
  return signs >> 63 == 0;
}

}  // namespace

Interpreter::Interpreter(const BoundProgram& bound, const Frame& frame, Scratch& scratch)
    : bound_(bound),
      nodes_(bound.program.nodes),
      frame_(frame),
      point_bytes_(register_bytes(bound.tile)),
      row_bytes_(register_bytes(bound.kept(bound.tile))),
      kept_bytes_(register_bytes({1, std::max(bound.tile.rows, bound.tile.cols)})),
      origin_(scratch.take<int64_t>(std::ssize(bound.extents))),
      values_(scratch.take<Plane>(std::ssize(nodes_))),
      places_(scratch.take<std::byte*>(bound.program.point_registers)),
      keys_(scratch.take<Key>(bound.program.kept_registers)),
      point_registers_(scratch.take<std::byte>(bound.program.point_registers * point_bytes_)),
      row_registers_(scratch.take<std::byte>(bound.program.row_registers * row_bytes_)),
      kept_registers_(scratch.take<std::byte>(bound.program.kept_registers * kept_bytes_)),
      spare_(scratch.take<std::byte>(point_bytes_)),
      footprint_(scratch, bound.tile) {
  if (origin_ == nullptr) return;
  for (int i = 0; i < bound.program.point_registers; ++i)
    places_[i] = point_registers_ + i * point_bytes_;
  std::fill_n(keys_, bound.program.kept_registers, Key{});
}

bool Interpreter::is_kept(const Node& node) const {
  return node.kept_place >= 0 &&
         (node.axes >> bound_.row_axis & node.axes >> bound_.col_axis & 1) == 0;
}

void* Interpreter::register_of(const Node& node) const {
  if (is_kept(node)) return kept_registers_ + node.kept_place * kept_bytes_;
  return node.per_row ? row_registers_ + node.place * row_bytes_ : places_[node.place];
}

bool Interpreter::still_holds(const Node& node, Extent extent) {
  Key key{0,
          {node.axes >> bound_.row_axis & 1 ? extent.rows : 1,
           node.axes >> bound_.col_axis & 1 ? extent.cols : 1}};
  for (int axis = 0; axis < bound_.spare_axis(); ++axis) {
    if (node.axes >> axis & 1) key.position = key.position * bound_.extents[axis] + origin_[axis];
  }
  return std::exchange(keys_[node.kept_place], key) == key;
}

void Interpreter::execute(int position, Extent tile) {
  const Node& node = nodes_[position];
  const Extent extent = node.per_row ? bound_.kept(tile) : tile;
  if (is_kept(node) && still_holds(node, extent)) return;
  Plane& result = values_[position];
  switch (node.kind) {
    case Kind::Literal: result = {&node.literal}; break;
    case Kind::Index: result = evaluate(node.form, extent, register_of(node)); break;
    case Kind::Test:
      footprint_.start(extent, 0, 0, 0);
      result = apply_mask(node, extent) ? footprint_.mask(register_of(node)) : Plane{&kZero};
      break;
    case Kind::Load: result = load(node, extent); break;
    case Kind::Indirect: result = resolve_indices(node, extent); break;
    case Kind::Map: result = map(node, extent); break;
    case Kind::Convert: result = convert(node, extent); break;
    case Kind::Store: store(node, extent); break;
    case Kind::Reduce:
    case Kind::Accumulator: break;
  }
}

Interpreter::Grid Interpreter::grid_of(int form) const {
  const int64_t* strides = bound_.strides(form);
  int64_t first = bound_.constant(form);
  for (int axis = 0; axis < bound_.spare_axis(); ++axis) first += strides[axis] * origin_[axis];
  return {first, strides[bound_.row_axis], strides[bound_.col_axis]};
}

Plane Interpreter::evaluate(int form, Extent extent, void* out) const {
  const Grid grid = grid_of(form);
  const std::vector<int>& extras = bound_.program.forms[form].extras;
  Extent varying{grid.row_stride != 0 ? extent.rows : 1, grid.col_stride != 0 ? extent.cols : 1};
  for (const int extra : extras) {
    const Extent own = values_[extra].within(extent);
    varying = {std::max(varying.rows, own.rows), std::max(varying.cols, own.cols)};
  }
  for (int64_t r = 0; r < varying.rows; ++r) {
    int64_t* row = static_cast<int64_t*>(out) + r * varying.cols;
    const int64_t first = grid.first + r * grid.row_stride;
    for (int64_t c = 0; c < varying.cols; ++c) row[c] = first + c * grid.col_stride;
    for (const int extra : extras) {
      const Plane addend = values_[extra];
      for (int64_t c = 0; c < varying.cols; ++c) row[c] += addend.at<int64_t>(r, c);
    }
  }
  return Plane::dense(out, varying);
}

void Interpreter::locate(int form, Extent extent) {
  const Grid grid = grid_of(form);
  footprint_.start(extent, grid.first, grid.row_stride, grid.col_stride);
  for (const int extra : bound_.program.forms[form].extras) footprint_.shift(values_[extra]);
}

bool Interpreter::apply_mask(const Node& node, Extent extent) {
  for (const Check& check : node.mask) {
    if (bound_.program.forms[check.form].extras.empty()) {
      // A linear form is extreme at corners, which settles most tiles.
      const Grid grid = grid_of(check.form);
      const auto [up, down] = std::minmax({int64_t{0}, grid.row_stride * (extent.rows - 1)});
      const auto [left, right] = std::minmax({int64_t{0}, grid.col_stride * (extent.cols - 1)});
      const auto all = decided(check.kind, grid.first + up + left, grid.first + down + right);
      if (all == false) return false;
      if (all == true) continue;
    }
    const Plane values = evaluate(check.form, extent, spare_);
    if (values.within(extent).count() > 1) {
      footprint_.require(values, check.kind);
    } else if (const auto value = values.at<int64_t>(0, 0);
               decided(check.kind, value, value) == false) {
      return false;
    }
  }
  return true;
}

Plane Interpreter::load(const Node& node, Extent extent) {
  locate(node.form, extent);
  if (!apply_mask(node, extent)) return {&kZero};
  const DType stored = node.buffer.dtype;
  const void* buffer = frame_.address(node.buffer);
  if (stored == node.type) {
    const Room room = room_for(node, footprint_.distinct(), extent);
    return footprint_.load(buffer, stored, room.data, room.stride);
  }
  return convert_plane(footprint_.load(buffer, stored, spare_), stored, node.type,
                       register_of(node), extent);
}

Plane Interpreter::resolve_indices(const Node& node, Extent extent) {
  const DType given = nodes_[node.args[0]].type;
  const std::array planes{convert_plane(values_[node.args[0]], given, DType::I64, spare_, extent),
                          values_[node.args[1]], values_[node.args[2]]};
  const auto& [positions, limits, counted] = planes;
  extent = joint_extent(planes, extent);
  auto* out = static_cast<int64_t*>(register_of(node));
  bool fault = false;
  for (int64_t r = 0; r < extent.rows; ++r) {
    if (positions.wide && !limits.wide &&
        copy_below(positions.row<int64_t>(r), limits.at<int64_t>(r, 0), out + r * extent.cols,
                   extent.cols))
      continue;
    for (int64_t c = 0; c < extent.cols; ++c) {
      const auto limit = limits.at<int64_t>(r, c);
      auto position = positions.at<int64_t>(r, c);
      if (position < 0 && given != DType::U64) position += limit;
      const bool inside = position >= 0 && position < limit;
      fault = fault || (!inside && counted.at<uint8_t>(r, c) != 0);
      out[r * extent.cols + c] = inside ? position : 0;
    }
  }
  if (fault) frame_.index_fault->store(true, std::memory_order_relaxed);
  return Plane::dense(out, extent);
}

bool Interpreter::pass_on(int position, const Node& reader) {
  const void* data = values_[position].data;
  const std::less<const void*> before;
  if (before(data, point_registers_) || !before(data, row_registers_)) return true;
  const Node& source = nodes_[position];
  if (reader.per_row || is_kept(reader) || &nodes_[source.readers.back()] != &reader) return false;
  std::swap(places_[source.place], places_[reader.place]);
  return true;
}

Plane Interpreter::map(const Node& node, Extent extent) {
  std::array<Plane, kMostOperands> planes;
  for (size_t i = 0; i < node.args.size(); ++i) planes[i] = values_[node.args[i]];
  if (node.op == ir::ScalarOp::Select && planes[0].within(extent).count() == 1) {
    // Most tiles lie on one side of a border.
    const int side = planes[0].at<uint8_t>(0, 0) != 0 ? 1 : 2;
    if (pass_on(node.args[side], node)) return planes[side];
  }
  const std::span<const Plane> operands(planes.data(), node.args.size());
  const Extent varying = joint_extent(operands, extent);
  const Room room = room_for(node, varying, extent);
  const Plane result{room.data, varying.rows > 1 ? room.stride : 0, varying.cols > 1};
  apply(node.map, operands, room.data, result.stride, varying);
  return result;
}

Interpreter::Room Interpreter::room_for(const Node& node, Extent varying, Extent extent) const {
  if (node.store >= 0 && varying == extent && extent.cols > 1) {
    const Node& store = nodes_[node.store];
    if (const Grid grid = grid_of(store.form); grid.col_stride == 1)
      return {frame_.address(store.buffer, grid.first), grid.row_stride};
  }
  return {register_of(node), varying.cols};
}

Plane Interpreter::convert(const Node& node, Extent extent) {
  Plane x = values_[node.args[0]];
  DType from = nodes_[node.args[0]].type;
  if (node.through != node.type) {
    x = convert_plane(x, from, node.through, spare_, extent);
    from = node.through;
  }
  return convert_plane(x, from, node.type, register_of(node), extent);
}

void Interpreter::store(const Node& node, Extent extent) {
  Plane x = values_[node.args[0]];
  const DType from = nodes_[node.args[0]].type;
  if (from == DType::F32 && frame_.overflow.covers(node.buffer.dtype)) {
    const Extent distinct = x.within(extent);
    for (int64_t r = 0; r < distinct.rows; ++r)
      frame_.overflow.inspect(node.buffer.dtype, x.row<float>(r), distinct.cols);
  }
  if (from != node.buffer.dtype) x = convert_plane(x, from, node.buffer.dtype, spare_, extent);
  locate(node.form, extent);
  footprint_.store(x, node.buffer.dtype, frame_.address(node.buffer));
}

}  // namespace plumb::backend::cpu
