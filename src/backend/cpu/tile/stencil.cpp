#include "backend/cpu/tile/stencil.h"

#include <array>
#include <bit>
#include <cmath>

#include "backend/cpu/simd/codes.h"
#include "backend/cpu/tile/maps.h"

namespace plumb::backend::cpu {
namespace {

bool is_linear(const TileProgram& program, int form) { return program.forms[form].extras.empty(); }

bool is_linear_load(const TileProgram& program, const Node& node, DType type = DType::F32) {
  const auto is_bound = [&](const Check& check) {
    return check.kind == Condition::Kind::NonNegative && is_linear(program, check.form);
  };
  return node.kind == Node::Kind::Load && !node.per_row && node.buffer.dtype == type &&
         is_linear(program, node.form) && std::ranges::all_of(node.mask, is_bound);
}

bool same_masks(const TileProgram& program, const Node& a, const Node& b) {
  return std::ranges::equal(a.mask, b.mask, [&](const Check& x, const Check& y) {
    const Form &f = program.forms[x.form], &g = program.forms[y.form];
    return x.kind == y.kind && f.constant == g.constant && f.strides == g.strides &&
           f.extras == g.extras;
  });
}

}  // namespace

std::optional<Stencil> Stencil::find(const BoundProgram& bound) {
  Stencil stencil(bound);
  if (!stencil.match() || !stencil.suits_tile()) return std::nullopt;
  stencil.list_offsets();
  return stencil;
}

bool Stencil::match() {
  const std::vector<Node>& nodes = bound_->program.nodes;
  if (std::ranges::count(nodes, Node::Kind::Reduce, &Node::kind) != 1) return false;
  const auto needs_a_pass = [](const Node& node) {
    return !node.per_row && (node.kind == Node::Kind::Store || node.kind == Node::Kind::Indirect);
  };
  if (std::ranges::any_of(nodes, needs_a_pass)) return false;
  for (int axis = 0; axis < bound_->spare_axis(); ++axis) {
    if (bound_->is_reduced(axis)) taps_ *= std::min(bound_->extents[axis], kMostTaps + 1);
    if (taps_ < 1 || taps_ > kMostTaps) return false;
  }
  const Node& reduce = *std::ranges::find(nodes, Node::Kind::Reduce, &Node::kind);
  kind_ = reduce.reduce;
  if (kind_ == ir::ReduceKind::Max && reduce.type == DType::U8)
    return match_bytes(nodes[reduce.args[0]]);
  return match_operand(nodes[reduce.args[0]]) && is_linear_load(bound_->program, *data_);
}

// A masked load gives 0, which is the least of these codes.
bool Stencil::match_bytes(const Node& operand) {
  const TileProgram& program = bound_->program;
  data_ = &operand;
  if (operand.op == ir::ScalarOp::Select) {
    const Node &test = program.nodes[operand.args[0]], &fill = program.nodes[operand.args[2]];
    data_ = &program.nodes[operand.args[1]];
    if (test.kind != Node::Kind::Test || fill.kind != Node::Kind::Literal || fill.literal != 0 ||
        !same_masks(program, test, *data_))
      return false;
  }
  return is_linear_load(program, *data_, DType::U8) && data_->type == DType::U8 &&
         bound_->strides(data_->form)[bound_->col_axis] == 1;
}

bool Stencil::match_operand(const Node& operand) {
  const auto argument = [&](int k) { return &bound_->program.nodes[operand.args[k]]; };
  data_ = &operand;
  if (kind_ == ir::ReduceKind::Max) {
    if (operand.op != ir::ScalarOp::Select) return operand.mask.empty();
    data_ = argument(1);
    return argument(0)->kind == Node::Kind::Test && argument(2)->kind == Node::Kind::Literal &&
           argument(2)->literal == std::bit_cast<uint32_t>(-INFINITY) &&
           same_masks(bound_->program, *argument(0), *data_);
  }
  if (kind_ != ir::ReduceKind::Sum && kind_ != ir::ReduceKind::Mean) return false;
  // A longer plain sum is a statistic, which the reducer adds up more accurately.
  constexpr int64_t kLongestPlainSum = 32;
  if (operand.op != ir::ScalarOp::Mul) return taps_ <= kLongestPlainSum;
  for (const int k : {0, 1}) {
    data_ = argument(k);
    weights_ = argument(1 - k);
    // Skipping a masked tap would hide a weight of NaN, so these must be the model's own.
    if (is_linear_load(bound_->program, *weights_) && weights_->mask.empty() &&
        (weights_->buffer.id == Slot::kConstant || data_->mask.empty()) &&
        bound_->strides(weights_->form)[bound_->col_axis] == 0)
      return true;
  }
  return false;
}

bool Stencil::suits_tile() const {
  // Wider windows that do not overlap are better read along themselves.
  constexpr int64_t kWidestStep = 7;
  const int64_t step = std::abs(bound_->strides(data_->form)[bound_->col_axis]);
  const auto follows_one_axis = [&](const Check& check) {
    const int64_t* strides = bound_->strides(check.form);
    return strides[bound_->row_axis] == 0 || strides[bound_->col_axis] == 0;
  };
  return step >= 1 && step <= kWidestStep && bound_->tile.cols >= 4 &&
         std::ranges::all_of(data_->mask, follows_one_axis);
}

void Stencil::list_offsets() {
  const auto offsets_in = [&](int form) {
    std::vector<int64_t> offsets(taps_);
    for (int64_t tap = 0; tap < taps_; ++tap) {
      int64_t rest = tap;
      for (int axis = bound_->spare_axis(); axis-- > 0;) {
        if (!bound_->is_reduced(axis)) continue;
        offsets[tap] += rest % bound_->extents[axis] * bound_->strides(form)[axis];
        rest /= bound_->extents[axis];
      }
    }
    return offsets;
  };
  data_offsets_ = offsets_in(data_->form);
  if (weights_ != nullptr) weight_offsets_ = offsets_in(weights_->form);
  for (const Check& check : data_->mask) check_offsets_.push_back(offsets_in(check.form));
}

int64_t Stencil::value_at(int form, std::span<const int64_t> origin) const {
  int64_t value = bound_->constant(form);
  for (int axis = 0; axis < bound_->spare_axis(); ++axis)
    value += bound_->strides(form)[axis] * origin[axis];
  return value;
}

void Stencil::find_reaches(std::span<const int64_t> origin, Extent tile,
                           std::span<Reach> reaches) const {
  std::ranges::fill(reaches, Reach{{0, tile.rows}, {0, tile.cols}});
  for (size_t k = 0; k < data_->mask.size(); ++k) {
    const int form = data_->mask[k].form;
    const int64_t first = value_at(form, origin);
    const bool across = bound_->strides(form)[bound_->col_axis] != 0;
    const int64_t step = bound_->strides(form)[across ? bound_->col_axis : bound_->row_axis];
    const int64_t least_change =
        std::min<int64_t>(step * ((across ? tile.cols : tile.rows) - 1), 0);
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const int64_t value = first + check_offsets_[k][tap];
      if (value + least_change >= 0) continue;
      Range& range = across ? reaches[tap].cols : reaches[tap].rows;
      if (step > 0) {
        range.first = std::max(range.first, divide_up(-value, step));
      } else {
        range.last = value < 0 ? 0 : std::min(range.last, value / -step + 1);
      }
    }
  }
}

void Stencil::reduce(WindowReduction windows, const void* x, void* out, int64_t out_offset) const {
  if (data_->buffer.dtype == DType::F32) {
    windows.x = static_cast<const float*>(x);
    windows.out = static_cast<float*>(out) + out_offset;
    return vector_maps().reduce_windows(windows);
  }
  std::array<int64_t, kMostTaps> taps;
  for (size_t k = 0; k < windows.taps.size(); ++k) taps[k] = windows.first + windows.taps[k].offset;
  code_maps().pool_bytes(static_cast<const uint8_t*>(x), windows.row_stride,
                         std::span(taps).first(windows.taps.size()),
                         static_cast<uint8_t*>(out) + out_offset, windows.out_stride,
                         windows.extent);
}

Plane Stencil::run(const Frame& frame, std::span<const int64_t> origin, Extent tile,
                   void* out) const {
  std::array<Reach, kMostTaps> all_reaches;
  const std::span reaches = std::span(all_reaches).first(taps_);
  find_reaches(origin, tile, reaches);
  // Where the stretch that starts here ends, in which the same taps count.
  const auto end_of = [&](Range Reach::* side, int64_t start, int64_t end) {
    for (const Reach& reach : reaches) {
      if ((reach.*side).first > start) end = std::min(end, (reach.*side).first);
      if ((reach.*side).last > start) end = std::min(end, (reach.*side).last);
    }
    return end;
  };
  const int64_t first = value_at(data_->form, origin);
  const int64_t row_stride = bound_->strides(data_->form)[bound_->row_axis];
  const int64_t col_stride = bound_->strides(data_->form)[bound_->col_axis];
  const auto* weights = static_cast<const float*>(
      weights_ ? frame.address(weights_->buffer, value_at(weights_->form, origin)) : nullptr);
  const int64_t weight_stride = weights_ ? bound_->strides(weights_->form)[bound_->row_axis] : 0;

  std::array<WindowReduction::Tap, kMostTaps> taps;
  for (int64_t r = 0, r_end = 0; r < tile.rows; r = r_end) {
    r_end = weight_stride != 0 ? r + 1 : end_of(&Reach::rows, r, tile.rows);
    for (int64_t c = 0, c_end = 0; c < tile.cols; c = c_end) {
      c_end = end_of(&Reach::cols, c, tile.cols);
      size_t count = 0;
      for (int64_t tap = 0; tap < taps_; ++tap) {
        const auto [rows, cols] = reaches[tap];
        if (r < rows.first || r >= rows.last || c < cols.first || c >= cols.last) continue;
        taps[count++] = {data_offsets_[tap],
                         weights ? weights[r * weight_stride + weight_offsets_[tap]] : 1};
      }
      reduce({.maximum = kind_ == ir::ReduceKind::Max,
              .first = first + r * row_stride + c * col_stride,
              .row_stride = row_stride,
              .col_stride = col_stride,
              .taps = std::span(taps).first(count),
              .out_stride = tile.cols,
              .extent = {r_end - r, c_end - c}},
             frame.address(data_->buffer), out, r * tile.cols + c);
    }
  }
  if (kind_ == ir::ReduceKind::Mean) {
    const auto count = static_cast<float>(taps_);
    const std::array planes{Plane{out, 0, true}, Plane{&count}};
    find_map(ir::ScalarOp::Div, DType::F32)(planes.data(), out, 0, {1, tile.count()});
  }
  return Plane::dense(out, tile);
}

}  // namespace plumb::backend::cpu
