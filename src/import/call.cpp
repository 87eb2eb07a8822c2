#include "import/call.h"

#include <algorithm>

#include "core/text.h"
#include "model/limits.h"

namespace plumb::import {

Expr Operand::as_tensor() const {
  if (!tensor) fail<ModelError>("expected a tensor, found {}", sequence ? "a sequence" : "nothing");
  return tensor;
}

namespace {

Sequence evened(const Sequence& sequence) {
  const Expr all = sequence.joined;
  if (!all) return sequence;
  Emitter& emitter = all.emitter();
  const Size count = sequence.extents.dim(0);
  const Size each =
      emitter.read_count(maximum(reduce(ReduceKind::Max, sequence.extents, {0}), 0), all.dim(0));
  emitter.require_equal(all.dim(0), count * each,
                        "a loop's items of different shapes can only be concatenated along the "
                        "axis in which they differ");
  const Dims rest = all.dims(1, all.rank());
  const Expr rows = slice(all, 0, 0, count * each);
  return {{}, move_axis(reshape(rows, concat({count, each}, rest)), 1, sequence.axis + 1)};
}

}  // namespace

Sequence Operand::as_sequence() const {
  if (!sequence) fail<ModelError>("expected a sequence, found {}", tensor ? "a tensor" : "nothing");
  return evened(*sequence);
}

Call::Call(Scope& scope, const model::Node& node) : scope_(scope), node_(node) {
  for (const std::string& name : node.inputs)
    operands_.push_back(name.empty() ? Operand() : scope.find(name));
}

const Operand& Call::operand(size_t index) const {
  if (!node_.has_input(index)) fail<ModelError>("input {} is missing", index);
  return operands_[index];
}

Exprs Call::inputs() const {
  Exprs tensors{input(0)};
  for (size_t i = 1; i < operands_.size(); ++i) tensors.push_back(input(i));
  return tensors;
}

int64_t Call::integer(std::string_view name) const { return node_.get<int64_t>(name); }

int64_t Call::integer(std::string_view name, int64_t fallback) const {
  return node_.get(name, fallback);
}

int64_t Call::positive(std::string_view name, std::optional<int64_t> fallback) const {
  const int64_t value = fallback ? integer(name, *fallback) : integer(name);
  if (value < 1 || value > kMaxExtent)
    fail<ModelError>("attribute '{}' is {}; it must be a positive size", name, value);
  return value;
}

bool Call::flag(std::string_view name, bool fallback) const {
  return integer(name, int64_t{fallback}) != 0;
}

double Call::real(std::string_view name, float fallback) const { return node_.get(name, fallback); }

Shape Call::integers(std::string_view name, Shape fallback) const {
  return node_.get(name, std::move(fallback));
}

std::string Call::choice(std::string_view name,
                         std::initializer_list<std::string_view> choices) const {
  std::string value = node_.get(name, std::string(*choices.begin()));
  if (std::ranges::find(choices, value) == choices.end()) {
    fail<UnsupportedError>("attribute '{}' is '{}'; the supported values are {}", name,
                           printable(value), join({choices.begin(), choices.end()}, ", "));
  }
  return value;
}

DType Call::dtype(std::string_view name, std::optional<DType> fallback) const {
  if (fallback && integer(name, 0) == 0) return *fallback;
  const auto type = model::dtype_from_onnx(integer(name));
  if (!type)
    fail<UnsupportedError>("the type {} is not supported", model::onnx_type_name(integer(name)));
  return *type;
}

const model::Graph& Call::graph(std::string_view name) const {
  return *node_.get<std::shared_ptr<const model::Graph>>(name);
}

int Call::axis(int rank, int64_t fallback, std::string_view name) const {
  return normalize_axis(integer(name, fallback), rank);
}

std::optional<Shape> Call::fixed_list(std::string_view name, size_t index, int since) const {
  if (opset() < since) return has(name) ? std::optional(integers(name)) : std::nullopt;
  if (!node_.has_input(index)) return std::nullopt;
  return emitter().integers(input(index), fmt::format("'{}'", name));
}

std::optional<Dims> Call::size_list(std::string_view name, size_t index, int since) const {
  if (opset() < since) return has(name) ? std::optional(to_dims(integers(name))) : std::nullopt;
  if (!node_.has_input(index)) return std::nullopt;
  return emitter().sizes(input(index), fmt::format("'{}'", name));
}

ir::Axes normalize_axes(const Shape& axes, int rank) {
  if (axes.size() > model::limits::kRank)
    fail<ModelError>("{} axes are given; the limit is {}", axes.size(), model::limits::kRank);
  ir::Axes result;
  for (const int64_t axis : axes) {
    const int normal = normalize_axis(axis, rank);
    if (std::ranges::count(result, normal) > 0) fail<ModelError>("axis {} is given twice", axis);
    result.push_back(normal);
  }
  return result;
}

}  // namespace plumb::import
