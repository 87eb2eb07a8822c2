#include "backend/cpu/matrix/epilogue.h"

#include <cstring>

namespace plumb::backend::cpu {

namespace {

using ir::ScalarOp;
using Kind = Node::Kind;

int other_operand(const Node& node, int operand) {
  return node.args[node.args[0] == operand ? 1 : 0];
}

/// Whether `node` applies `op` to `operand` and a literal number, which then goes in `value`.
bool take_literal(const std::vector<Node>& nodes, const Node& node, int operand, ScalarOp op,
                  float& value) {
  if (node.op == ScalarOp::Relu && op == ScalarOp::Max) {
    value = 0;
    return true;
  }
  if (node.op != op || nodes[other_operand(node, operand)].kind != Kind::Literal) return false;
  float literal = 0;
  std::memcpy(&literal, &nodes[other_operand(node, operand)].literal, sizeof literal);
  if (!std::isnan(literal)) value = literal;
  return !std::isnan(literal);
}

}  // namespace

Epilogue::Epilogue(const TileProgram& program, const Bindings& sizes)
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
  find_cold();
}

/// Stores come first.
void Epilogue::find_cold() {
  const std::vector<Node>& nodes = bound_.program.nodes;
  for (int node = static_cast<int>(nodes.size()); node-- > 0;) {
    if (cold_.size() < Finish().cold.size() && is_plain_access(nodes[node]) &&
        nodes[node].kind != Kind::Index && bound_.strides(nodes[node].form)[bound_.row_axis] != 0)
      cold_.push_back(node);
  }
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
  if (std::ranges::count(nodes, Kind::Accumulator, &Node::kind) != 1) return;
  const auto sums = std::ranges::find(nodes, Kind::Accumulator, &Node::kind);
  if (sums->type != DType::F32) return;
  head_end_ = static_cast<int>(sums - nodes.begin());
  find_addends();
  find_ramp();
  const std::vector<int>& readers = nodes[head_end_].readers;
  if (std::ranges::count(in_head_, false) == 2 && readers.size() == 1 &&
      nodes[readers[0]].kind == Kind::Store && is_plain_access(nodes[readers[0]])) {
    store_ = readers[0];
  }
}

void Epilogue::extend_head(int node) {
  const std::vector<Node>& nodes = bound_.program.nodes;
  in_head_[head_end_] = true;
  head_end_ = node;
  const auto absorbed = [&](int reader) { return in_head_[reader] || reader == head_end_; };
  for (const int arg : nodes[node].args)
    in_head_[arg] = in_head_[arg] || std::ranges::all_of(nodes[arg].readers, absorbed);
}

void Epilogue::find_addends() {
  const std::vector<Node>& nodes = bound_.program.nodes;
  while (nodes[head_end_].readers.size() == 1 && addends_.size() + 1 < Finish::kAddends) {
    const int next = nodes[head_end_].readers[0];
    if (nodes[next].op != ScalarOp::Add) return;
    const int addend = other_operand(nodes[next], head_end_);
    if (nodes[addend].kind != Kind::Load || !is_plain_access(nodes[addend])) return;
    addends_.push_back(addend);
    extend_head(next);
  }
}

void Epilogue::find_ramp() {
  const std::vector<Node>& nodes = bound_.program.nodes;
  const std::vector<int>& readers = nodes[head_end_].readers;
  if (readers.empty() || readers.size() > 2) return;
  const bool gated = readers.size() == 2;
  Ramp ramp{gated ? Ramp::Form::Gated : Ramp::Form::Clamp};
  std::vector<int> chain{head_end_};
  const auto follow = [&](ScalarOp op, float& value) {
    const std::vector<int>& next = nodes[chain.back()].readers;
    const bool sole = chain.size() == 1 || next.size() == 1;
    if (sole && take_literal(nodes, nodes[next[0]], chain.back(), op, value))
      chain.push_back(next[0]);
  };
  if (gated) follow(ScalarOp::Mul, ramp.scale);
  if (gated) follow(ScalarOp::Add, ramp.shift);
  follow(ScalarOp::Max, ramp.low);
  follow(ScalarOp::Min, ramp.high);
  // The two commute unless the bounds cross.
  if (ramp.low == -INFINITY) follow(ScalarOp::Max, ramp.low);
  if (ramp.low > ramp.high) return;
  if (chain.size() == 1) return;
  if (gated) {
    const int gate = readers[1];
    if (nodes[gate].op != ScalarOp::Mul || nodes[chain.back()].readers != std::vector{gate}) return;
    chain.push_back(gate);
  }
  ramp_ = ramp;
  for (const int node : std::span(chain).subspan(1)) extend_head(node);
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
    finish.addends[Finish::kAddends - addends_.size() + i] = {data, stride};
  }
  for (size_t i = 0; i < cold_.size(); ++i)
    std::tie(finish.cold[i].data, finish.cold[i].stride) = rows_of(cold_[i]);
  finish.ramp = ramp_;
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
