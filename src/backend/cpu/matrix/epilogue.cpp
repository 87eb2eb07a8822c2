#include "backend/cpu/matrix/epilogue.h"

namespace plumb::backend::cpu {

using Kind = Node::Kind;

Epilogue::Epilogue(const Program& program, const Bindings& sizes)
    : bound_(program, sizes), in_head_(program.nodes.size()) {
  bound_.col_axis = bound_.spare_axis() - 1;
  for (int axis = 0; axis < bound_.col_axis; ++axis) {
    if (bound_.extents[axis] != 1) bound_.row_axis = axis;
  }
  for (int axis = bound_.col_axis; axis-- > 0;) {
    bool regular = true;
    for (int form = 0; form < std::ssize(program.forms); ++form) {
      regular = regular && is_regular(form, axis);
    }
    if (regular) regular_rows_ *= bound_.extents[axis];
  }
  find_head();
}

bool Epilogue::is_regular(int form, int from_axis) const {
  const int64_t* strides = bound_.strides(form);
  int64_t expected = strides[bound_.row_axis];
  for (int axis = bound_.col_axis; axis-- > from_axis;) {
    if (bound_.extents[axis] != 1 && strides[axis] != expected) return false;
    expected *= bound_.extents[axis];
  }
  return true;
}

bool Epilogue::is_plain_access(const Node& node) const {
  return node.form >= 0 && node.buffer.dtype == DType::F32 && node.mask.empty() &&
         bound_.program.forms[node.form].extras.empty() &&
         bound_.strides(node.form)[bound_.col_axis] == 1 && is_regular(node.form, 0);
}

void Epilogue::find_head() {
  const std::vector<Node>& nodes = bound_.program.nodes;
  const auto found = std::ranges::find(nodes, Kind::Accumulator, &Node::kind);
  if (std::ranges::count(nodes, Kind::Accumulator, &Node::kind) != 1) return;
  head_end_ = static_cast<int>(found - nodes.begin());
  while (nodes[head_end_].readers.size() == 1) {
    const int next = nodes[head_end_].readers[0];
    const Node& node = nodes[next];
    if (node.op == ir::ScalarOp::Add && !relu_ && addends_.size() + 1 < Finish::kAddends) {
      const int other = node.args[node.args[0] == head_end_ ? 1 : 0];
      if (nodes[other].kind != Kind::Load || !is_plain_access(nodes[other])) return;
      addends_.push_back(other);
      in_head_[other] = nodes[other].readers.size() == 1;
    } else if (node.op == ir::ScalarOp::Relu) {
      relu_ = true;
    } else {
      const bool is_all = std::ranges::count(in_head_, false) == 2;
      if (node.kind == Kind::Store && is_all && is_plain_access(node)) store_ = next;
      return;
    }
    in_head_[head_end_] = true;
    head_end_ = next;
  }
}

void Epilogue::attach_head(const Frame& frame, int64_t row, int64_t col, Finish& finish) const {
  const auto rows_of = [&](int position) {
    const Node& node = bound_.program.nodes[position];
    const int64_t stride = bound_.strides(node.form)[bound_.row_axis];
    auto* buffer = static_cast<float*>(frame.address(node.buffer));
    return std::pair(buffer + bound_.constant(node.form) + row * stride + col, stride);
  };
  for (size_t i = 0; i < addends_.size(); ++i) {
    const auto [data, stride] = rows_of(addends_[i]);
    finish.addends[i + 1] = {data, stride};
  }
  finish.relu = relu_;
  if (stores_directly()) std::tie(finish.out, finish.stride) = rows_of(store_);
}

void Epilogue::run(Interpreter& interpreter, Rows sums, int64_t row, int64_t col, Extent extent,
                   bool head_done) const {
  if (head_done && stores_directly()) return;
  const std::vector<Node>& nodes = bound_.program.nodes;
  const std::span<int64_t> origin = interpreter.origin();
  origin[bound_.col_axis] = col;
  for (int64_t done = 0; done < extent.rows;) {
    int64_t rest = row + done;
    const Extent tile{std::min(extent.rows - done, regular_rows_ - rest % regular_rows_),
                      extent.cols};
    for (int axis = bound_.col_axis; axis-- > 0; rest /= bound_.extents[axis]) {
      origin[axis] = rest % bound_.extents[axis];
    }
    for (int node = 0; node < std::ssize(nodes); ++node) {
      if (head_done && in_head_[node]) continue;
      if (nodes[node].kind == Kind::Accumulator || (head_done && node == head_end_)) {
        interpreter.value(node) = {sums.data + done * sums.stride, tile.rows > 1 ? sums.stride : 0,
                                   tile.cols > 1};
      } else {
        interpreter.execute(node, tile);
      }
    }
    done += tile.rows;
  }
}

}  // namespace plumb::backend::cpu
