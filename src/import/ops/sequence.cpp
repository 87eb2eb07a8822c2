#include "import/operators.h"

namespace plumb::import {
namespace {

/// The items one by one, which fixes their number.
Exprs items_of(const Sequence& sequence) {
  if (!sequence.stacked) return sequence.items;
  const Expr all = sequence.stacked;
  Exprs items;
  for (int64_t i = all.emitter().fixed(all.dim(0), "the sequence's length"); i > 0; --i)
    items.push_back(select(all, 0, std::ssize(items)));
  return items;
}

/// A position in [0, last], where negative ones count from `count`.
int64_t position(const Call& c, size_t input, int64_t count, int64_t last) {
  const int64_t given = c.emitter().integers(reshape(c.input(input), {}), "the position")[0];
  if (given < -count || given > last)
    fail<ModelError>("position {} is outside a sequence of {} tensors", given, count);
  return given < 0 ? given + count : given;
}

Operands empty(const Call&) { return {Sequence{}}; }
Operands construct(const Call& c) { return {Sequence{c.inputs()}}; }

Operands length(const Call& c) {
  if (const auto& ragged = c.operand(0).sequence; ragged && ragged->joined)
    return {c.emitter().size(ragged->extents.dim(0))};
  const Sequence sequence = c.operand(0).as_sequence();
  return {
      c.emitter().size(sequence.stacked ? sequence.stacked.dim(0) : std::ssize(sequence.items))};
}

Operands item_at(const Call& c) {
  const Sequence sequence = c.operand(0).as_sequence();
  const Expr place = reshape(c.input(1), {});
  if (sequence.stacked) return {gather(sequence.stacked, place, 0)};
  const int64_t count = std::ssize(sequence.items);
  if (count > 0 && !c.emitter().try_constant(place))
    return {gather(stack(sequence.items, 0), place, 0)};
  return {sequence.items[position(c, 1, count, count - 1)]};
}

Operands insert(const Call& c) {
  if (const auto& ragged = c.operand(0).sequence; ragged && ragged->joined && !c.optional(2)) {
    const Expr item = with_rank(c.input(1), ragged->joined.rank(), "the item");
    const Expr extent = reshape(c.emitter().size(item.dim(ragged->axis)), {1});
    return {Sequence{.joined = concat({ragged->joined, move_axis(item, ragged->axis, 0)}, 0),
                     .extents = concat({ragged->extents, extent}, 0),
                     .axis = ragged->axis}};
  }
  const Sequence sequence = c.operand(0).as_sequence();
  if (sequence.stacked && !c.optional(2))
    return {Sequence{{}, concat({sequence.stacked, unsqueeze(c.input(1), 0)}, 0)}};
  Exprs items = items_of(sequence);
  const int64_t count = std::ssize(items);
  items.insert(items.begin() + (c.optional(2) ? position(c, 2, count, count) : count), c.input(1));
  return {Sequence{std::move(items)}};
}

Operands erase(const Call& c) {
  Exprs items = items_of(c.operand(0).as_sequence());
  const int64_t count = std::ssize(items);
  if (count == 0) fail<ModelError>("the sequence is empty");
  items.erase(items.begin() + (c.optional(1) ? position(c, 1, count, count - 1) : count - 1));
  return {Sequence{std::move(items)}};
}

Operands concat_items(const Call& c) {
  const bool new_axis = c.flag("new_axis");
  if (const auto& ragged = c.operand(0).sequence;
      ragged && ragged->joined && !new_axis &&
      normalize_axis(c.integer("axis"), ragged->joined.rank()) == ragged->axis)
    return {move_axis(ragged->joined, 0, ragged->axis)};
  const Sequence sequence = c.operand(0).as_sequence();
  if (!sequence.stacked && sequence.items.empty()) fail<ModelError>("the sequence is empty");
  const int rank = sequence.stacked ? sequence.stacked.rank() - 1 : sequence.items[0].rank();
  const int axis = normalize_axis(c.integer("axis"), new_axis ? rank + 1 : rank);
  if (!sequence.stacked)
    return {new_axis ? stack(sequence.items, axis) : concat(sequence.items, axis)};
  const Expr y = move_axis(sequence.stacked, 0, axis);
  if (new_axis) return {y};
  return {reshape(y, concat(concat(y.dims(0, axis), {y.dim(axis) * y.dim(axis + 1)}),
                            y.dims(axis + 2, y.rank())))};
}

Operands split_to_sequence(const Call& c) {
  constexpr int64_t kMostItems = 4096;
  Emitter& emitter = c.emitter();
  const Expr x = c.input(0);
  const int axis = c.axis(x.rank(), 0);
  const Size& total = x.dim(axis);
  const Expr split = c.optional(1);
  if (!split) {
    const Expr all = move_axis(x, axis, 0);
    const Sequence whole{{}, c.flag("keepdims", true) ? unsqueeze(all, axis + 1) : all};
    return {total.is_constant() && total.constant() <= kMostItems ? Sequence{items_of(whole)}
                                                                  : whole};
  }
  Dims sizes = emitter.sizes(split, "'split'");
  if (split.rank() == 0) {
    const Size each = sizes[0];
    emitter.require(at_least(each, 1), "the parts must not be empty");
    const int64_t count = emitter.fixed(ceil_div(total, each), "the number of parts");
    if (count > kMostItems) fail<UnsupportedError>("{} parts are too many", count);
    sizes.assign(count, each);
    if (count > 0) sizes.back() = total - each * (count - 1);
  }
  Sequence parts;
  Size start;
  for (const Size& size : sizes) {
    parts.items.push_back(slice(x, axis, start, emitter.extent(size, "a part's size")));
    start += size;
  }
  emitter.require_equal(start, total, "the parts must add up to the whole");
  return {std::move(parts)};
}

Operands map_items(const Call& c) {
  const model::Graph& body = c.graph("body");
  const size_t count = items_of(c.operand(0).as_sequence()).size();
  std::vector<Operands> inputs(count, c.operands());
  for (size_t k = 0; k < c.operands().size(); ++k) {
    if (!c.operand(k).sequence) continue;
    const Exprs items = items_of(c.operand(k).as_sequence());
    if (items.size() != count) fail<ModelError>("the sequences must be of one length");
    for (size_t i = 0; i < count; ++i) inputs[i][k] = items[i];
  }
  std::vector<Sequence> results(body.outputs.size());
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    const Operands outputs = c.scope().run_subgraph(body, inputs[i], c.emitter().size(i));
    for (size_t k = 0; k < results.size(); ++k) results[k].items.push_back(outputs[k].as_tensor());
  }
  return {results.begin(), results.end()};
}

Operand content(const Call& c) { return c.operands().empty() ? Operand() : c.operands()[0]; }
bool has_content(const Call& c) { return content(c).tensor || content(c).sequence; }

Operands make_optional(const Call& c) { return {content(c)}; }
Operands has_element(const Call& c) {
  return {c.emitter().scalar(DType::Bool, has_content(c) ? 1 : 0)};
}

Operands get_element(const Call& c) {
  if (!has_content(c)) fail<ModelError>("the optional is empty");
  return {content(c)};
}

}  // namespace

Operators sequence_operators() {
  return {
      {"ConcatFromSequence", 11, concat_items},
      {"Optional", 15, make_optional},
      {"OptionalGetElement", 15, get_element},
      {"OptionalHasElement", 15, has_element},
      {"SequenceAt", 11, item_at, "a position from the data, if the items' shapes differ"},
      {"SequenceConstruct", 11, construct},
      {"SequenceEmpty", 11, empty},
      {"SequenceErase", 11, erase, "a position or length from the data"},
      {"SequenceInsert", 11, insert, "a position from the data"},
      {"SequenceLength", 11, length},
      {"SequenceMap", 17, map_items, "a length from the data"},
      {"SplitToSequence", 11, split_to_sequence, "a number of parts from the data, with 'split'"},
  };
}

}  // namespace plumb::import
